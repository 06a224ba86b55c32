use sievegrad::{DType, GradCheck, Rng, grad, gradcheck, is_grad_enabled, no_grad, sddmm};

use super::*;

#[test]
fn gradients_accumulate_until_cleared_and_a_graph_runs_twice() -> Result<()> {
    let x = leaf(&[1.0, 2.0]);
    let y = x.mul(&x)?.sum(None)?;
    y.backward()?;
    y.backward()?;
    assert_eq!(elements(&x.grad().unwrap()), [4.0, 8.0]);
    x.set_grad(None)?;
    assert!(x.grad().is_none());
    x.set_grad(Some(&vector(&[10.0f32, 20.0])))?;
    y.backward()?;
    assert_eq!(elements(&x.grad().unwrap()), [12.0, 24.0]);
    assert!(x.is_leaf() && !y.is_leaf() && y.grad().is_none());
    Ok(())
}

#[test]
fn grad_weights_outputs_and_leaves_leaves_alone() -> Result<()> {
    let (x, unused, constant) = (leaf(&[1.0, 2.0]), leaf(&[3.0]), vector(&[4.0]));
    let inner = x.mul(3)?;
    let outer = inner.mul(&inner)?;
    let weights = [&vector(&[1.0, 10.0]), &vector(&[100.0, 100.0])];
    let found =
        grad(&[&outer, &inner], &[&x, &unused, &constant, &inner, &x], Some(&weights), false)?;
    let found: Vec<_> = found.iter().map(|gradient| gradient.as_ref().map(elements)).collect();
    let (of_x, of_inner) = (Some(vec![318.0, 660.0]), Some(vec![106.0, 220.0]));
    assert_eq!(found, [of_x.clone(), None, None, of_inner, of_x]);
    assert!(x.grad().is_none());
    Ok(())
}

#[test]
fn a_reshape_to_the_same_shape_has_a_gradient_of_its_own() -> Result<()> {
    let x = leaf(&[1.0]);
    for view in [x.reshape([1])?, x.broadcast_to([1])?, x.t()?] {
        let y = view.mul(2)?.add(x.mul(3)?)?;
        assert_eq!(elements(&grad(&[&y], &[&view], None, false)?.remove(0).unwrap()), [2.0]);
    }
    Ok(())
}

#[test]
fn derivatives_go_to_any_order() -> Result<()> {
    let x = leaf(&[2.0]);
    let mut derivative = x.pow(5)?;
    for expected in [80.0, 160.0, 240.0, 240.0, 120.0] {
        derivative = grad(&[&derivative], &[&x], None, true)?.remove(0).unwrap();
        assert_close(&derivative, &[expected]);
    }
    Ok(())
}

#[test]
fn fourth_derivatives_of_the_sparse_products_match_finite_differences() -> Result<()> {
    let a = triplets(&[(0, 1, 0.5), (0, 2, -0.3), (2, 0, 0.8), (2, 2, 0.0)], [3, 3]);
    let x = Rng::new(0).uniform([3, 2], -1.0, 1.0, DType::F64)?;
    let function = |inputs: &[AnyTensor]| {
        let (a, x) = (inputs[0].to_csr()?, inputs[1].to_dense()?);
        sddmm(&a, &a.matmul(&x)?, &a.t()?.matmul(&x)?.tanh()?)
    };
    gradcheck(function, &[a.into(), x.into()], GradCheck { order: 4, ..Default::default() })
}

#[test]
fn gradcheck_catches_a_fault_that_shows_only_at_second_order() {
    let x = [vector(&[0.5, 1.5])];
    // Its value and slope are those of x^2, but its recorded curvature is 0.
    let tangent = |x: &[Tensor]| {
        let fixed = x[0].detach();
        fixed.mul(2)?.mul(&x[0])?.sub(fixed.mul(&fixed)?)
    };
    gradcheck(tangent, &x, GradCheck::default()).unwrap();
    assert_refused(
        gradcheck(tangent, &x, GradCheck { order: 2, ..Default::default() }),
        "at order 2, input 0",
    );
    assert_refused(
        gradcheck(|x| x[0].exp(), &[vector(&[1.0f32])], GradCheck::default()),
        "float64",
    );
}

#[test]
fn detach_and_no_grad_stop_recording() -> Result<()> {
    let x = leaf(&[3.0]);
    x.mul(x.detach())?.backward()?;
    assert_eq!(elements(&x.grad().unwrap()), [3.0]);
    assert!(!no_grad(|| x.exp())?.requires_grad());
    assert!(std::panic::catch_unwind(|| no_grad(|| panic!("inside no_grad"))).is_err());
    assert!(is_grad_enabled());
    assert!(no_grad(|| std::thread::spawn(is_grad_enabled).join().unwrap()));
    Ok(())
}

#[test]
fn backward_from_many_threads_loses_nothing() -> Result<()> {
    let a = triplets(&[(0, 1, 2.0), (1, 0, 3.0)], [2, 2]).requires_grad_()?;
    let x = leaf(&[5.0, 7.0]);
    let shared = a.matmul(&x)?;
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..250).for_each(|_| shared.sum(None).unwrap().backward().unwrap()));
        }
    });
    assert_eq!(elements(a.grad().unwrap().values()), [14_000.0, 10_000.0]);
    assert_eq!(elements(&x.grad().unwrap()), [6000.0, 4000.0]);
    Ok(())
}

#[test]
fn a_gradient_has_its_leafs_dtype() -> Result<()> {
    let x = vector(&[1.0f32]).requires_grad_()?;
    x.mul(vector(&[2.0]))?.backward()?;
    assert_eq!(x.grad().unwrap().dtype(), DType::F32);
    Ok(())
}

#[test]
fn misuse_is_named() -> Result<()> {
    let x = leaf(&[1.0, 2.0]);
    assert_refused(x.exp()?.backward(), "2 elements needs its gradient given");
    assert_refused(x.backward_with(&vector(&[1.0])), "shape [1] does not fit shape [2]");
    assert_refused(vector(&[1.0]).backward(), "nothing behind this tensor requires gradients");
    assert_refused(vector(&[1]).requires_grad_(), "not int32");
    assert_refused(x.exp()?.set_grad(Some(&x)), "only a leaf");
    assert_refused(grad(&[&x], &[&x], Some(&[]), false), "0 gradients for 1 outputs");
    Ok(())
}
