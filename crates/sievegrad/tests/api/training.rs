use sievegrad::nn::{GcnConv, Linear, Parameter, gcn_normalize, normalize_rows};
use sievegrad::optim::{Adam, Optimizer, Rule, Sgd};
use sievegrad::{DType, Rng};

use super::*;

/// `[1, -2]` after one step for each gradient.
fn after_steps(rule: impl Rule, gradients: &[[f64; 2]]) -> Result<Tensor> {
    let weight = Parameter::new(&vector(&[1.0, -2.0]))?;
    let mut optimizer = Optimizer::new([weight.clone(), weight.clone()], rule)?;
    for gradient in gradients {
        weight.get().set_grad(Some(&vector(gradient)))?;
        optimizer.step()?;
    }
    optimizer.zero_grad()?;
    optimizer.step()?;
    Ok(weight.get())
}

#[test]
fn sgd_follows_pytorchs_formulas() -> Result<()> {
    let twice = [[1.0, 2.0]; 2];
    assert_close(
        &after_steps(Sgd { weight_decay: 0.5, ..Sgd::new(0.1) }, &twice[..1])?,
        &[0.85, -2.1],
    );
    let heavy = Sgd { momentum: 0.9, ..Sgd::new(0.1) };
    assert_close(&after_steps(heavy, &twice)?, &[0.71, -2.58]);
    assert_close(&after_steps(Sgd { nesterov: true, ..heavy }, &twice)?, &[0.539, -2.922]);
    Ok(())
}

#[test]
fn adam_and_adamw_follow_their_papers() -> Result<()> {
    let gradients = [[3.0, -4.0], [-1.0, 0.5], [0.2, 0.0]];
    for decoupled in [false, true] {
        let expected = [(0, 1.0), (1, -2.0)].map(|(at, mut weight): (usize, f64)| {
            let (mut m, mut v) = (0.0, 0.0);
            for (step, gradient) in (1..).zip(gradients) {
                let g = gradient[at] + if decoupled { 0.0 } else { 0.3 * weight };
                weight *= if decoupled { 1.0 - 0.1 * 0.3 } else { 1.0 };
                (m, v) = (0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g);
                let (m, v) = (m / (1.0 - 0.9f64.powi(step)), v / (1.0 - 0.999f64.powi(step)));
                weight -= 0.1 * m / (v.sqrt() + 0.05);
            }
            weight
        });
        let rule = Adam { weight_decay: 0.3, eps: 0.05, decoupled, ..Adam::new(0.1) };
        assert_close(&after_steps(rule, &gradients)?, &expected);
    }
    Ok(())
}

#[test]
fn adam_moves_a_sparse_weight_on_its_pattern() -> Result<()> {
    let layer = Linear::sparse(&triplets(&[(0, 0, 1.0), (0, 2, -2.0)], [1, 3]), None)?;
    let mut optimizer = Optimizer::new(layer.parameters(), Adam::new(0.1))?;
    layer.forward(&vector(&[3.0, 9.0, -4.0]))?.backward()?;
    optimizer.step()?;
    assert_close(&layer.weight.get(), &[0.9, -1.9]);
    Ok(())
}

#[test]
fn a_step_does_not_change_a_graph_that_was_built_before_it() -> Result<()> {
    let weight = Parameter::new(&vector(&[3.0]))?;
    let loss = weight.get().pow(2)?;
    weight.set(&vector(&[100.0]))?;
    loss.backward()?;
    assert_eq!(elements(&weight.get().grad().unwrap()), [6.0]);
    Ok(())
}

#[test]
fn layers_compute_their_formulas_on_dense_and_sparse_inputs() -> Result<()> {
    let mut rng = Rng::new(0);
    let sparse = triplets(&[(0, 1, 2.0), (1, 0, -1.0), (2, 2, 0.5), (2, 0, 3.0)], [3, 3]);
    let x = sparse.to_dense()?;
    for outputs in [2, 5] {
        let linear = Linear::new(3, outputs, DType::F64, &mut rng)?;
        let expected =
            x.matmul(&linear.weight.get().t()?)?.add(linear.bias.as_ref().unwrap().get())?;
        assert_close(&linear.forward(&x)?, &elements(&expected));
        assert_close(&linear.forward(&sparse)?, &elements(&expected));

        let conv = GcnConv::new(3, outputs, DType::F64, &mut rng)?;
        conv.bias.as_ref().unwrap().set(&Tensor::ones([outputs], DType::F64)?)?;
        let expected = x.matmul(&x)?.matmul(&conv.weight.get())?.add(1)?;
        assert_close(&conv.forward(&sparse, &x)?, &elements(&expected));
        assert_close(&conv.forward(&sparse, &sparse)?, &elements(&expected));
    }
    Ok(())
}

#[test]
fn an_isolated_node_normalizes_with_finite_gradients() -> Result<()> {
    let a = triplets(&[(0, 1, 4.0), (1, 0, 4.0)], [3, 3]).requires_grad_()?;
    let normalized = gcn_normalize(&a, false)?;
    assert_close(normalized.values(), &[1.0, 1.0]);
    normalized.values().backward_with(&vector(&[1.0, 0.0]))?;
    assert_close(a.grad().unwrap().values(), &[0.125, -0.125]);
    assert_close(&normalize_rows(&a.into())?.sum(1)?, &[1.0, 1.0, 0.0]);
    Ok(())
}

#[test]
fn only_nodes_without_a_loop_get_one() -> Result<()> {
    let a = triplets(&[(0, 0, 7.0), (0, 1, 1.0), (1, 0, 1.0)], [3, 3]);
    assert_close(gcn_normalize(&a, true)?.values(), &[0.875, 0.25, 0.25, 0.5, 1.0]);
    Ok(())
}

#[test]
fn misuse_is_named() -> Result<()> {
    let refusal =
        |parameters: Vec<Parameter>, lr| Optimizer::new(parameters, Adam::new(lr)).map(drop);
    assert_refused(refusal(vec![], 0.1), "at least one parameter");
    assert_refused(refusal(vec![leaf(&[1.0]).into()], -0.1), "lr must be at least 0");
    assert_refused(
        refusal(vec![leaf(&[1.0]).exp()?.into()], 0.1),
        "parameter 0 is computed from others",
    );
    assert_refused(
        Parameter::new(&vector(&[1.0]))?.set(&vector(&[1.0, 2.0])),
        "[2] cannot replace [1]",
    );
    assert_refused(gcn_normalize(&triplets(&[], [2, 3]), true), "not square");
    assert_refused(
        gcn_normalize(&triplets(&[(1, 0, -3.0)], [2, 2]), true),
        "row 1, counted from 0",
    );
    Ok(())
}
