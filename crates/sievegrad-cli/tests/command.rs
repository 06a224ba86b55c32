//! The command as users run it.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

fn sievegrad(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_sievegrad")).args(arguments).output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn train(arguments: &[&str]) -> serde_json::Value {
    let output = sievegrad(&[&["train", "--json"], arguments].concat());
    assert!(output.status.success(), "{}", text(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn with_no_folder_it_learns_a_generated_graph_and_says_so() {
    let output = sievegrad(&["train"]);
    assert!(text(&output.stderr).starts_with("generated graph"));
    let report = text(&output.stdout);
    assert!(report.contains("training loss") && report.contains("epoch 200"), "{report}");
    let accuracy = report.split("test accuracy ").nth(1).unwrap().split('%').next().unwrap();
    assert!(accuracy.parse::<f64>().unwrap() > 85.0);
}

#[test]
fn the_seed_decides_the_run() {
    let run = |seed| train(&["--epochs", "3", "--hidden", "5", "--seed", seed]);
    let (first, again, other) = (run("1"), run("1"), run("2"));
    assert_eq!(first["final_loss"], again["final_loss"]);
    assert_ne!(first["final_loss"], other["final_loss"]);
    assert!(first["epoch_ms"].as_f64().unwrap() > 0.0);
    assert!((0.0..=1.0).contains(&first["test_accuracy"].as_f64().unwrap()));
}

#[test]
fn gat_learns_the_generated_graph() {
    let report = train(&["--model", "gat", "--hidden", "4", "--epochs", "150"]);
    assert!(report["test_accuracy"].as_f64().unwrap() > 0.8, "{report}");
}

#[test]
fn gat_stops_when_validation_has_stopped_improving() {
    let folder = tempfile::tempdir().unwrap();
    // The validation node looks like the first, and has the other's label.
    let features = "%%MatrixMarket matrix array real general\n4 2\n1\n0\n1\n0\n0\n1\n0\n1\n";
    let files = [
        ("edges.txt", "0 2\n1 3\n"),
        ("features.mtx", features),
        ("labels.txt", "0\n1\n1\n1\n"),
        ("split.txt", "train\ntrain\nval\ntest\n"),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let report = train(&[folder.path().to_str().unwrap(), "--model", "gat"]);
    assert!((100..200).contains(&report["epochs"].as_u64().unwrap()), "{report}");
}

/// A folder with a 4 x 6 matrix in it, and the path that a name has there.
fn folder_with_matrix() -> impl Fn(&str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.csv"), "# shape: 4 6\n0,0,1\n0,1,2\n0,2,3\n3,5,4\n")
        .unwrap();
    move |name| folder.path().join(name).to_str().unwrap().to_owned()
}

fn info(arguments: &[&str]) -> serde_json::Value {
    serde_json::from_slice(&sievegrad(&[&["info", "--json"], arguments].concat()).stdout).unwrap()
}

#[test]
fn convert_keeps_counts_whole_and_refuses_overflow() {
    use sievegrad::io::Contents;
    use sievegrad::{DType, Tensor};
    let at = folder_with_matrix();
    let tensors = [("ids", Tensor::new(&[1001], [1])), ("w", Tensor::new(&[1e10], [1]))];
    let named = tensors.map(|(name, tensor)| (name.into(), tensor.unwrap().into()));
    sievegrad::save(at("in.npz"), Contents::Named(named.into())).unwrap();
    let convert =
        |dtype| sievegrad(&["convert", &at("in.npz"), &at("out.safetensors"), "--dtype", dtype]);
    assert!(
        String::from_utf8_lossy(&convert("float16").stderr).contains("w: 10000000000 does not fit")
    );
    assert!(convert("bfloat16").status.success());
    let Ok(Contents::Named(read)) = sievegrad::io::read(at("out.safetensors")) else { panic!() };
    assert_eq!([read["ids"].dtype(), read["w"].dtype()], [DType::I32, DType::BF16]);
}

#[test]
fn info_describes_and_draws_a_matrix() {
    let path = folder_with_matrix();
    let expected = serde_json::json!({
        "shape": [4, 6], "dtype": "float64", "format": "coo", "nnz": 4, "density": 4.0 / 24.0,
        "row_lengths": {"min": 0, "median": 0.5, "mean": 1.0, "max": 3, "empty": 2},
        "bytes": {"dense": 192, "coo": 64, "csr": 68, "csc": 76, "bsr 4x4": 208, "2:4": null, "4:8": 132},
    });
    assert_eq!(info(&[&path("a.csv"), "--spy", &path("spy.png")]), expected);
    assert!(text(&sievegrad(&["info", &path("a.csv")]).stdout).contains("│⠉⠁⢀│"));

    let file = std::io::BufReader::new(std::fs::File::open(path("spy.png")).unwrap());
    let mut reader = png::Decoder::new(file).read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    let width = reader.next_frame(&mut pixels).unwrap().width as usize;
    assert_eq!([pixels[0], pixels[width - 1], pixels[pixels.len() - 1]], [0, 255, 0]);
}

#[test]
fn info_costs_the_entries_however_large_the_shape() {
    let path = folder_with_matrix();
    std::fs::write(path("far.txt"), "0 4000000000\n").unwrap();
    assert_eq!(
        info(&[&path("far.txt"), "--spy", &path("spy.png")])["row_lengths"]["empty"],
        4_000_000_000u64
    );
}

#[test]
fn convert_changes_the_file_the_format_and_the_dtype_or_writes_nothing() {
    let path = folder_with_matrix();
    let convert = |from, to, options: &[&str]| {
        sievegrad(&[&["convert", &path(from), &path(to)], options].concat())
    };
    assert!(
        convert("a.csv", "b.safetensors", &["--format", "bsr2x2", "--dtype", "bfloat16"])
            .status
            .success()
    );
    let described = info(&[&path("b.safetensors")]);
    assert_eq!([&described["format"], &described["dtype"]], ["bsr 2x2", "bfloat16"]);
    assert!(convert("b.safetensors", "c.mtx.gz", &["--format", "dense"]).status.success());
    assert_eq!(info(&[&path("c.mtx.gz")])["nnz"], 4);

    for (to, options, cause) in [
        ("d.npz", &["--format", "2:4"][..], "2:4"),
        ("d.xlsx", &[], "must end in"),
        ("d.npz", &["--tensor", "w"], "no tensor named"),
    ] {
        let refused = convert("a.csv", to, options);
        assert!(
            refused.status.code() == Some(1) && text(&refused.stderr).contains(cause),
            "{refused:?}"
        );
        assert!(!Path::new(&path(to)).exists());
    }
}

#[test]
fn bench_times_each_operation_beside_dense() {
    let path = folder_with_matrix();
    let output = sievegrad(&["bench", &path("a.csv")]);
    let rows: Vec<_> = text(&output.stdout).lines().filter(|line| line.ends_with('x')).collect();
    assert!(rows.len() == 7 && rows[0].starts_with("A @ vector"), "{output:?}");
}

#[test]
fn one_epoch_still_draws_a_chart() {
    assert!(text(&sievegrad(&["train", "--epochs", "1"]).stdout).contains("epoch 1\n"));
}

#[test]
fn failure_is_status_1_and_wrong_usage_is_2() {
    let empty = tempfile::tempdir().unwrap();
    let failures: [(&[&str], _, _); 6] = [
        (&["train", "no/such/folder"], 1, "no/such/folder"),
        (&["train", empty.path().to_str().unwrap()], 1, "adjacency.mtx"),
        (&["train", "--device", "cuda:99"], 1, "error: "),
        (&["train", "--hidden", "99999999999999"], 1, "out of memory"),
        (&["train", "--epochs", "0"], 2, "--epochs"),
        (&["train", "--device", "abacus"], 2, "abacus"),
    ];
    for (arguments, status, cause) in failures {
        let output = sievegrad(arguments);
        assert_eq!(output.status.code(), Some(status), "{arguments:?}");
        assert!(output.stdout.is_empty() && text(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn check_passes_on_the_cpu() {
    let output = sievegrad(&["check"]);
    assert!(output.status.success());
    assert!(text(&output.stdout).ends_with(" passed, 0 failed, 0 unsupported\n"));
}

fn graph(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("SIEVEGRAD_DATA").expect("SIEVEGRAD_DATA is set"))
        .join("graphs")
        .join(name)
}

fn mean_accuracy(model: &str, name: &str, seeds: u32) -> f64 {
    let accuracy = |seed: u32| {
        train(&[graph(name).to_str().unwrap(), "--model", model, "--seed", &seed.to_string()])["test_accuracy"].as_f64()
    };
    (0..seeds).map(|seed| accuracy(seed).unwrap()).sum::<f64>() / f64::from(seeds)
}

#[test]
#[ignore = "needs the citation graphs in SIEVEGRAD_DATA"]
fn gat_comes_close_to_the_published_accuracy() {
    // All three graphs with ten seeds take a quarter of an hour, so `benchmarks/accuracy` has those.
    let mean = mean_accuracy("gat", "cora", 3);
    assert!(mean >= 0.82, "{mean}");
}

#[test]
#[ignore = "needs the citation graphs in SIEVEGRAD_DATA"]
fn gcn_reaches_the_published_accuracy() {
    for (name, published) in [("cora", 0.815), ("citeseer", 0.703), ("pubmed", 0.790)] {
        let mean = mean_accuracy("gcn", name, 10);
        assert!(mean >= published - 0.007, "{name}: {mean}");
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs the citation graphs in SIEVEGRAD_DATA"]
fn gcn_trains_on_pubmed_in_little_memory() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sievegrad"));
    let id = command
        .args(["train", "--json"])
        .arg(graph("pubmed"))
        .spawn()
        .map(|child| child.id())
        .unwrap();
    // SAFETY: `rusage` is plain data, and the call only fills it and the status in.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (1, std::mem::zeroed::<libc::rusage>());
        libc::wait4(id as libc::pid_t, &mut status, 0, &mut usage);
        (status, usage)
    };
    assert!(status == 0 && usage.ru_maxrss < 150_000_000 / 1024, "{} KiB", usage.ru_maxrss);
}
