use sievegrad_cpu::Real;

/// Every scale from the subnormals to overflow, densely around 1, and the special values.
fn arguments() -> impl Iterator<Item = f64> {
    let scales = (-107_400..102_400).step_by(7).map(|step| (f64::from(step) / 100.0).exp2());
    let steps = (0..80_000).map(|step| f64::from(step) / 101.0);
    let near_one = (-500..500).map(|step| 1.0 + f64::from(step) * 1e-7);
    scales.chain(steps).chain(near_one).chain([f64::INFINITY, f64::NAN]).flat_map(|x| [x, -x])
}

fn check<F: Real>(ours: fn(F) -> F, libm: fn(f64) -> f64, epsilon: f64, smallest: f64) {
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
fn exp_ln_and_tanh_match_the_system_library_everywhere() {
    fn all<F: Real>(epsilon: f64, smallest: f64) {
        check(F::exp, f64::exp, epsilon, smallest);
        check(F::ln, f64::ln, epsilon, smallest);
        check(F::tanh, f64::tanh, epsilon, smallest);
    }
    all::<f32>(f32::EPSILON.into(), f32::from_bits(1).into());
    all::<f64>(f64::EPSILON, f64::from_bits(1));
}
