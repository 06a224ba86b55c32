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

#[test]
#[ignore = "needs the citation graphs in SIEVEGRAD_DATA"]
fn gcn_reaches_the_published_accuracy_in_little_memory() {
    for (name, published) in [("cora", 0.815), ("citeseer", 0.703), ("pubmed", 0.790)] {
        let accuracy = |seed: u32| {
            train(&[graph(name).to_str().unwrap(), "--seed", &seed.to_string()])["test_accuracy"]
                .as_f64()
        };
        let mean = (0..10).map(|seed| accuracy(seed).unwrap()).sum::<f64>() / 10.0;
        assert!(mean >= published - 0.007, "{name}: {mean}");
    }
    #[cfg(target_os = "linux")]
    {
        // SAFETY: `rusage` is plain data, and the call only fills it in.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
            usage
        };
        assert!((1..150_000_000 / 1024).contains(&usage.ru_maxrss), "{} KiB", usage.ru_maxrss);
    }
}
