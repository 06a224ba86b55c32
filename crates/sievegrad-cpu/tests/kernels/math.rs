use sievegrad_cpu::{Number, Real};

use super::*;

/// Every scale from the subnormals to overflow, densely around 1, and the special values.
fn arguments() -> impl Iterator<Item = f64> {
    let scales = (-107_400..102_400).step_by(7).map(|step| (f64::from(step) / 100.0).exp2());
    let steps = (0..80_000).map(|step| f64::from(step) / 101.0);
    let near_one = (-500..500).map(|step| 1.0 + f64::from(step) * 1e-7);
    scales.chain(steps).chain(near_one).chain([f64::INFINITY, f64::NAN]).flat_map(|x| [x, -x])
}

fn check<F: Number + Real>(ours: fn(F) -> F, libm: fn(f64) -> f64, epsilon: f64, smallest: f64) {
    for x in arguments().map(F::from_f64) {
        let (got, want) = (ours(x).to_f64(), F::from_f64(libm(x.to_f64())).to_f64());
        let close = want.is_finite() && (got - want).abs() <= 3.0 * epsilon * want.abs() + smallest;
        assert!(
            close || got == want || got.is_nan() && want.is_nan(),
            "at {}: {got} for {want}",
            x.to_f64()
        );
    }
}

#[test]
fn exponentials_and_logarithms_match_the_system_library_everywhere() {
    fn all<F: Number + Real>(epsilon: f64, smallest: f64) {
        check(F::exp, f64::exp, epsilon, smallest);
        check(F::ln, f64::ln, epsilon, smallest);
        check(F::exp_m1, f64::exp_m1, epsilon, smallest);
        check(F::ln_1p, f64::ln_1p, epsilon, smallest);
        check(F::tanh, f64::tanh, epsilon, smallest);
    }
    all::<f32>(f32::EPSILON.into(), f32::from_bits(1).into());
    all::<f64>(f64::EPSILON, f64::from_bits(1));
}

#[test]
fn quick_formulas_match_the_system_library_or_give_nan() {
    fn all<F: Number + Real>(epsilon: f64) {
        let mut answered = 0;
        for x in arguments().map(F::from_f64) {
            let ((sin, cos), exact) = (x.quick_sin_cos(), x.to_f64());
            let powers = [-1.7, 0.3, 5.0]
                .map(F::from_f64)
                .map(|p| (x.quick_power(p), exact.powf(p.to_f64())));
            for (got, want) in [(sin, exact.sin()), (cos, exact.cos())]
                .into_iter()
                .chain(powers)
                .filter(|pair| !pair.0.is_nan())
            {
                let (got, want) = (got.to_f64(), F::from_f64(want).to_f64());
                assert!(
                    got == want || (got - want).abs() <= 4.0 * epsilon * want.abs() + 2e-45,
                    "at {exact}: {got} for {want}"
                );
                answered += 1;
            }
        }
        assert!(answered > 300_000);
    }
    all::<f32>(f32::EPSILON.into());
    all::<f64>(f64::EPSILON);
}

#[test]
fn halves_convert_as_the_half_crate_does() {
    fn all<T: Scalar<Wide = f32>>(widen: fn(T) -> f32, narrow: fn(f32) -> T) {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        let halves: Vec<T> = (0..=u16::MAX).map(bytemuck::cast).collect();
        // Each value, and both sides of each tie in either type.
        let singles: Vec<f32> = (0..1u32 << 20)
            .flat_map(|high| [0, 1, 0xfff].map(|low| f32::from_bits(high << 12 | low)))
            .collect();
        for isa in Isa::available() {
            let (cx, mut wide, mut rounded) = (
                Context { isa, ..Default::default() },
                poisoned(halves.len()),
                poisoned(singles.len()),
            );
            sievegrad_cpu::convert(&cx, &halves, &mut wide);
            assert!(halves.iter().zip(wide).all(|(&half, got)| same(got, widen(half))));
            sievegrad_cpu::convert(&cx, &singles, &mut rounded);
            assert!(
                singles
                    .iter()
                    .zip(rounded)
                    .all(|(&single, got)| same(widen(got), widen(narrow(single))))
            );
        }
    }
    all(f16::to_f32, f16::from_f32);
    all(bf16::to_f32, bf16::from_f32);
}
