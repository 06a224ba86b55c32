//! Derivatives of functions, checkpoints, and rules of the user's own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use sievegrad::nn::Parameter;
use sievegrad::{
    CustomOp, GradCheck, Rng, checkpoint, custom_op, grad, gradcheck, hessian, hvp, jacobian, jvp,
    vjp,
};

use super::*;

/// `[[2, _], [3, 4]]`
fn lower() -> SparseTensor {
    triplets(&[(0, 0, 2.0), (1, 0, 3.0), (1, 1, 4.0)], [2, 2])
}

#[test]
fn products_with_the_jacobian_and_the_hessian_agree_with_them() -> Result<()> {
    // The square's entries are a^2, b(a + c) and c^2.
    let square = |x: &[SparseTensor]| x[0].matmul(&x[0]);
    let (a, direction) = ([lower()], lower().with_values(&vector(&[1.0, 10.0, 100.0]))?);
    assert_eq!(elements(&jacobian(square, &a)?[0]), [4.0, 0.0, 0.0, 3.0, 6.0, 3.0, 0.0, 0.0, 8.0]);
    assert_eq!(elements(vjp(square, &a, Some(&direction))?.1[0].values()), [34.0, 60.0, 830.0]);
    assert_eq!(
        elements(jvp(square, &a, std::slice::from_ref(&direction))?.1.values()),
        [4.0, 363.0, 800.0]
    );

    let total = |x: &[SparseTensor]| square(x)?.sum(None);
    assert_eq!(elements(&hessian(total, &a)?[0][0]), [2.0, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0, 2.0]);
    let (value, products) = hvp(total, &a, &[direction])?;
    assert_eq!(
        (elements(&value), elements(products[0].values())),
        (vec![38.0], vec![12.0, 101.0, 210.0])
    );
    assert!(!value.requires_grad() && !a[0].requires_grad());
    Ok(())
}

#[test]
fn forward_and_reverse_modes_nest_and_unused_inputs_give_zeros() -> Result<()> {
    let slope = |x: &[Tensor]| Ok(jvp(|x| x[0].pow(4), x, &[vector(&[1.0])])?.1);
    assert_eq!(elements(&jvp(slope, &[vector(&[2.0])], &[vector(&[1.0])])?.1), [48.0]);
    assert_eq!(elements(&hessian(slope, &[vector(&[2.0])])?[0][0]), [48.0]);
    let x = vector(&[2.0]);
    let (_, gradients) = vjp(|x| x[0].mul(3), &[x.clone(), x], None)?;
    assert_eq!(gradients.iter().map(elements).collect::<Vec<_>>(), [[3.0], [0.0]]);
    Ok(())
}

#[test]
fn a_checkpoint_runs_again_with_the_same_dropout_and_reaches_what_it_captures() -> Result<()> {
    let gradients = |is_checkpointed: bool| -> Result<_> {
        let (x, weight) = (leaf(&[0.5; 64]), leaf(&[2.0]));
        let (captured, rng, calls) =
            (weight.clone(), Arc::new(Mutex::new(Rng::new(3))), Arc::new(AtomicUsize::new(0)));
        let (drawn, counted) = (rng.clone(), calls.clone());
        let block = move |x: &[Tensor]| {
            counted.fetch_add(1, Relaxed);
            Ok(vec![x[0].mul(&captured)?.dropout(0.5, drawn.lock().unwrap().seed())?.tanh()?])
        };
        let inputs = [x.clone()];
        let y = if is_checkpointed { checkpoint(block, &inputs)? } else { block(&inputs)? };
        y[0].sum(None)?.backward()?;
        let next_seed = rng.lock().unwrap().seed();
        Ok((
            calls.load(Relaxed),
            (elements(&x.grad().unwrap()), elements(&weight.grad().unwrap()), next_seed),
        ))
    };
    let (plain, checkpointed) = (gradients(false)?, gradients(true)?);
    assert_eq!((plain.0, checkpointed.0), (1, 2));
    assert_eq!(plain.1, checkpointed.1);
    Ok(())
}

#[test]
fn a_checkpoint_whose_function_has_changed_fails() -> Result<()> {
    let infinite = f64::INFINITY;
    for (before, after) in
        [([2.0, 1.0], [-2.0, 1.0]), ([2.0, 1.0], [1.0, 2.0]), ([infinite, 1.0], [infinite, 3.0])]
    {
        let (weight, x) = (Parameter::new(&vector(&before))?, [leaf(&[1.0])]);
        let captured = weight.clone();
        let y = checkpoint(move |x: &[Tensor]| Ok(vec![x[0].mul(captured.get())?]), &x)?;
        weight.set(&vector(&after))?;
        assert_refused(y[0].sum(None)?.backward(), "gave another result when run again");
    }
    Ok(())
}

#[test]
fn a_checkpoint_follows_what_its_function_keeps_and_refuses_what_replaces_it() -> Result<()> {
    let (weight, kept) = (leaf(&[2.0]), Arc::new(Mutex::new(None)));
    let (captured, slot) = (weight.clone(), kept.clone());
    let block = move |x: &[Tensor]| {
        let mut slot = slot.lock().unwrap();
        Ok(vec![x[0].mul(&*slot.get_or_insert(captured.mul(3)?))?])
    };
    checkpoint(block.clone(), &[leaf(&[5.0])])?[0].backward()?;
    assert_eq!(elements(&weight.grad().unwrap()), [15.0]);

    let y = checkpoint(block, &[leaf(&[5.0])])?;
    *kept.lock().unwrap() = Some(weight.mul(3)?);
    assert_refused(y[0].backward(), "used other tensors when run again");
    Ok(())
}

/// `a @ x`, with its rule on the graph or off it.
struct Product {
    leaves_the_graph: bool,
}

impl CustomOp for Product {
    fn forward(&self, inputs: &[AnyTensor]) -> Result<AnyTensor> {
        inputs[0].matmul(&inputs[1])
    }

    fn backward(
        &self,
        g: &AnyTensor,
        inputs: &[AnyTensor],
        _: &AnyTensor,
    ) -> Result<Vec<Option<AnyTensor>>> {
        let gradients = [g.matmul(&inputs[1].t()?)?, inputs[0].t()?.matmul(g)?];
        Ok(gradients
            .map(|gradient| Some(if self.leaves_the_graph { gradient.detach() } else { gradient }))
            .into())
    }
}

#[test]
fn a_custom_rule_gives_every_order_or_says_that_it_cannot() -> Result<()> {
    let inputs: [AnyTensor; 2] =
        [lower().requires_grad_()?.into(), Tensor::new(&[0.5, -1.0], [2, 1])?.into()];
    gradcheck(
        |x| custom_op(Product { leaves_the_graph: false }, x),
        &inputs,
        GradCheck { order: 3, ..Default::default() },
    )?;

    let y = custom_op(Product { leaves_the_graph: true }, &inputs)?.pow(2)?.sum(None)?;
    let slope = grad(&[&y], &[&inputs[0]], None, true)?.remove(0).unwrap();
    assert_eq!(elements(slope.values()), [1.0, -2.5, 5.0]);
    assert_refused(slope.sum(None)?.backward(), "has no second or forward derivative");
    Ok(())
}
