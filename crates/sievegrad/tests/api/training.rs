use sievegrad::nn::{
    Embedding, GatConv, GatOptions, GcnConv, Layer, Linear, Parameter, SageConv, gcn_normalize,
    normalize_rows,
};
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
    assert_close(layer.weight.get().values(), &[0.9, -1.9]);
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
fn an_embedding_steps_only_the_rows_that_were_used() -> Result<()> {
    let table = Embedding::from_table(&Tensor::ones([4, 2], DType::F64)?)?;
    let mut optimizer =
        Optimizer::new(table.parameters(), Adam { weight_decay: 0.1, ..Adam::new(0.5) })?;
    for items in [[3, 1, 3], [1, 1, 1]] {
        optimizer.zero_grad()?;
        table.forward(&vector(&items))?.sum(None)?.backward()?;
        table.forward(&vector(&[1]))?.sum(None)?.backward()?;
        if items[0] == 3 {
            let (rows, gradient) = table.weight.get().row_grad().unwrap();
            assert_eq!((rows, elements(&gradient)), (vec![1, 3], vec![2.0; 4]));
        }
        let before = table.weight.get();
        optimizer.step()?;
        assert_ne!(elements(&before), elements(&table.weight.get()));
    }
    let first_column = table.weight.get().index(&[(..).into(), 0.into()])?;
    assert_close(&first_column.gather(&vector(&[0, 2, 3]))?, &[1.0, 1.0, 0.5]);
    assert!(elements(&first_column)[1] < 0.1);
    assert_refused(table.forward(&vector(&[-1])), "item -1 is negative");
    Ok(())
}

#[test]
fn half_precision_weights_have_f32_state() -> Result<()> {
    let weight = Parameter::new(&Tensor::ones([2], DType::F16)?)?;
    let mut optimizer = Optimizer::new([weight.clone()], Adam::new(0.25))?;
    // Its square is 0 in f16.
    weight.get().set_grad(Some(&vector(&[1e-4, 0.0])))?;
    optimizer.step()?;
    assert_eq!((weight.get().dtype(), elements(&weight.get())), (DType::F16, vec![0.75, 1.0]));
    assert_eq!(optimizer.state_dict()?["0.exp_avg_sq"].dtype(), DType::F32);
    Ok(())
}

#[test]
fn training_resumes_from_files_to_the_bit() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [weights, state] =
        ["weights", "state"].map(|name| folder.path().join(format!("{name}.safetensors")));
    let graph = triplets(&[(0, 1, 1.0), (1, 2, 1.0), (2, 0, 1.0)], [3, 3]);
    let start = |seed| -> Result<_> {
        let mut rng = Rng::new(seed);
        let options = GatOptions { heads: 2, concat: false, ..Default::default() };
        let layers = (
            GatConv::new(3, 4, options, DType::F64, &mut rng)?,
            SageConv::new(4, 3, DType::F64, &mut rng)?,
            Linear::sparse(&graph, None)?,
        );
        let model = [
            layers.0.weights_under("gat"),
            layers.1.weights_under("sage"),
            layers.2.weights_under("head"),
        ]
        .concat();
        let optimizer = Optimizer::new(model.parameters(), Adam::new(0.1 + seed as f64))?;
        Ok((layers, model, optimizer))
    };
    let step = |(gat, sage, head): &(GatConv, SageConv, Linear),
                optimizer: &mut Optimizer<Adam>| {
        optimizer.zero_grad()?;
        let loss = head
            .forward(&sage.forward(&graph, &gat.forward(&graph, &graph, None)?)?)?
            .pow(2)?
            .sum(None)?;
        loss.backward().and(optimizer.step()).and(loss.item::<f64>())
    };
    let ((layers, model, mut optimizer), (resumed, other_model, mut other)) =
        (start(0)?, start(1)?);
    step(&layers, &mut optimizer)?;
    sievegrad::save(&weights, &model.state_dict())?;
    sievegrad::save(&state, &optimizer.state_dict()?)?;
    other_model.load_state_dict(&sievegrad::io::read(&weights)?.into_named())?;
    other.load_state_dict(&sievegrad::io::read(&state)?.into_named())?;
    for _ in 0..3 {
        assert_eq!(step(&layers, &mut optimizer)?, step(&resumed, &mut other)?);
    }

    let mut wrong = model.state_dict();
    wrong.insert("gat.bias".into(), vector(&[9.0; 4]).into());
    wrong.insert("head.weight".into(), graph.t()?.into());
    assert_refused(
        model.load_state_dict(&wrong),
        "head.weight is sparse, and the given one has entries outside",
    );
    assert!(elements(&layers.0.bias.unwrap().get())[0] < 9.0);
    assert_refused(layers.1.load_state_dict(&wrong), "weight is missing");
    assert_refused(
        Optimizer::new(model.parameters(), Sgd::new(0.1))?.load_state_dict(&other.state_dict()?),
        "has no 0.exp_avg",
    );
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
