//! The commands on a Vulkan adapter, and in a GPU build that finds no driver.
#![cfg(feature = "vulkan")]

use std::process::{Command, Output};

fn sievegrad(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sievegrad"));
    command.args(arguments);
    command
}

fn printed(arguments: &[&str]) -> String {
    let Output { status, stdout, stderr } = sievegrad(arguments).output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

fn trained(device: &str, arguments: &[&str], key: &str) -> f64 {
    let report = printed(&[&["train", "--json", "--device", device], arguments].concat());
    serde_json::from_str::<serde_json::Value>(&report).unwrap()[key].as_f64().unwrap()
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn a_gcn_learns_the_generated_graph() {
    assert!(trained("vulkan", &["--epochs", "80"], "test_accuracy") > 0.85);
}

#[test]
#[ignore = "needs a Vulkan adapter, and the citation graphs in SIEVEGRAD_DATA"]
fn a_gcn_learns_cora() {
    let cora = std::env::var("SIEVEGRAD_DATA").unwrap() + "/graphs/cora";
    assert!(trained("vulkan", &[&cora], "test_accuracy") > 0.78);
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn gat_follows_the_cpu_step_for_step() {
    let arguments = ["--model", "gat", "--epochs", "5"];
    let [ours, theirs] = ["vulkan", "cpu"].map(|device| trained(device, &arguments, "final_loss"));
    assert!((ours - theirs).abs() < 1e-5, "{ours} is not {theirs}");
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn check_and_bench_need_no_files() {
    let table = printed(&["check", "--device", "vulkan", "--only", "tanh"]);
    assert!(
        table.starts_with("vulkan:0: ") && table.ends_with("24 passed, 0 failed, 0 unsupported\n"),
        "{table}"
    );
    let times = printed(&["bench", "--device", "vulkan", "--size", "16", "--width", "4"]);
    assert!(
        times.contains("A 2:4 layer")
            && times.contains("triplets to CSR")
            && !times.contains("too large"),
        "{times}"
    );
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn without_f64_as_on_metal_only_f64_tensors_are_refused() {
    let run = |arguments: &[&str]| {
        let mut command = sievegrad(&[arguments, &["--device", "vulkan"]].concat());
        command.env("SIEVEGRAD_GPU_WITHOUT_F64", "1").output().unwrap()
    };
    assert!(run(&["train", "--model", "gat", "--epochs", "1"]).status.success());
    let table = String::from_utf8(run(&["check", "--only", "norm"]).stdout).unwrap();
    let totals = table.lines().last().unwrap().split(' ').filter_map(|word| word.parse().ok());
    let [passed, failed, unsupported]: [usize; 3] = totals.collect::<Vec<_>>().try_into().unwrap();
    assert_eq!([passed, failed], [3 * unsupported, 0]);
    let refusal =
        String::from_utf8(run(&["bench", "--size", "8", "--dtype", "float64"]).stderr).unwrap();
    assert!(
        refusal.contains("float64 is not supported on vulkan:0; convert to float32"),
        "{refusal}"
    );
}

#[test]
fn with_no_driver_the_cpu_works_and_each_gpu_says_what_to_do() {
    let train = |device| {
        let mut command = sievegrad(&["train", "--epochs", "1", "--device", device]);
        command
            .env("VK_DRIVER_FILES", "absent.json")
            .env("CUDA_VISIBLE_DEVICES", "")
            .output()
            .unwrap()
    };
    assert!(train("cpu").status.success());
    for device in ["vulkan", "cuda", "metal:9"] {
        let Output { status, stderr, .. } = train(device);
        let message = String::from_utf8(stderr).unwrap();
        assert!(
            status.code() == Some(1) && (message.contains(" use ") || message.contains("feature")),
            "{message}"
        );
    }
}
