use std::io::Write;

use sievegrad::DType;

use super::*;

fn load(kind: &str, body: &str) -> Result<AnyTensor> {
    load_as("m.mtx", format!("%%MatrixMarket matrix {kind}\n{body}"))
}

const CLEAN: &str =
    "%%MatrixMarket matrix coordinate real general\n% note\n2 2 2\n2 1 -1.5\n1 2 4\n";

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let utf16 =
        [0xfeff].into_iter().chain(CLEAN.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n  "),
        CLEAN.replace('\n', ";;\n"),
        CLEAN.replace(' ', "\t"),
        CLEAN.replace(' ', ","),
        CLEAN.to_uppercase(),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}"),
        format!("My matrix\n\n{CLEAN}% the end\n"),
    ];
    for saved in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(written_out(load_as("m.mtx", &saved)), [0.0, 4.0, -1.5, 0.0]);
    }
}

#[test]
fn gzip_is_read_and_its_damage_is_noticed() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(CLEAN.as_bytes()).unwrap();
    let packed = encoder.finish().unwrap();
    assert_eq!(written_out(load_as("m.mtx.GZ", &packed)), [0.0, 4.0, -1.5, 0.0]);
    assert_refused(load_as("cut.mtx.gz", &packed[..packed.len() - 5]), "cut.mtx.gz");
}

#[test]
fn symmetries_are_filled_out() {
    let symmetric = load("coordinate real symmetric", "2 2 2\n1 1 4\n2 1 7\n");
    assert_eq!(symmetric.as_ref().unwrap().values().size(), 3);
    assert_eq!(written_out(symmetric), [4.0, 7.0, 7.0, 0.0]);
    assert_eq!(
        written_out(load("coordinate pattern symmetric", "2 2 1\n1 2\n")),
        [0.0, 1.0, 1.0, 0.0]
    );
    assert_eq!(
        written_out(load("coordinate integer skew-symmetric", "2 2 1\n2 1 3\n")),
        [0.0, -3.0, 3.0, 0.0]
    );
    assert_eq!(
        written_out(load("array real general", "2 3\n1\n2\n3\n4\n5\n6\n")),
        [1.0, 3.0, 5.0, 2.0, 4.0, 6.0]
    );
    let lower = "3 3\n1\n2\n3\n";
    let skew = [0.0, -1.0, -2.0, 1.0, 0.0, -3.0, 2.0, 3.0, 0.0];
    assert_eq!(written_out(load("array real skew-symmetric", lower)), skew);
    let symmetric = [1.0, 2.0, 3.0, 2.0, 4.0, 5.0, 3.0, 5.0, 6.0];
    assert_eq!(written_out(load("array real symmetric", &format!("{lower}4\n5\n6\n"))), symmetric);
}

#[test]
fn numbers_are_read_in_every_spelling() -> Result<()> {
    let body = format!("3 1\n1.5D+02\n+.25\n0.5{}", "0".repeat(40));
    assert_eq!(written_out(load("array real general", &body)), [150.0, 0.25, 0.5]);
    let integers = load("array integer general", "2 1\n5000000000\n-9007199254740993\n")?;
    assert_eq!(integers.values().dtype(), DType::I64);
    assert_eq!(integers.values().to_vec::<i64>()?, [5_000_000_000, -9_007_199_254_740_993]);
    Ok(())
}

#[test]
fn errors_name_the_file_the_line_and_the_cause() {
    let general = |body| load("coordinate real general", body);
    assert_refused(
        general("2 2 3\n1 1 1\n2 2 1\n"),
        "m.mtx, line 4: the file ends after 2 of the 3 entries",
    );
    assert_refused(
        general("2 2 1000000000000\n1 1 1\n"),
        "line 3: the file ends after 1 of the 1000000000000",
    );
    assert_refused(general("2 2 1\n1 1 1\n\n2 2 1\n"), "line 5: there are more entries than the 1");
    assert_refused(general("2 2 1\n0 1 1\n"), "line 3: row \"0\" is not from 1 to 2");
    assert_refused(general("2 2 1\n1 3 1\n"), "line 3: column \"3\"");
    assert_refused(general("2 2 1\n1 1 one\n"), "line 3: \"one\" is not a number");
    assert_refused(general("2 2 1\n1 1 1e999\n"), "float64's range");
    assert_refused(general("2 2 1\n1 1 0,5\n"), "line 3: the line has 4 fields, not 3");
    assert_refused(general("2 -2 1\n"), "line 2: \"-2\" in the size line");
    assert_refused(general("5000000000 2 0\n"), "past the limit");
    assert_refused(general(&"7".repeat(3 << 20)), "line 2: the line is over");
    assert_refused(
        load("coordinate integer general", "1 1 1\n1 1 2.5\n"),
        "\"2.5\" is not an integer",
    );
    assert_refused(
        load("coordinate complex general", ""),
        "line 1: complex values are not supported",
    );
    assert_refused(
        load("coordinate real symmetric", "2 2 2\n1 2 1\n2 1 1\n"),
        "both (2, 1) and (1, 2)",
    );
    assert_refused(
        load("array real general", "4000000000 4000000000\n1\n"),
        "the file ends after 1",
    );
    assert_refused(load_as("m.mtx", "1 2\n3 4\n"), "line 1: not a Matrix Market file");
    assert_refused(sievegrad::load("no/such.mtx"), "no/such.mtx");
}

#[test]
fn a_file_of_many_blocks_keeps_its_values_and_line_numbers() -> Result<()> {
    let count = 250_000;
    for ending in ["\n", "\r\n", "\r"] {
        let mut body: String = (1..=count).map(|n| format!("{n} 1 {n}{ending}")).collect();
        let whole = load("coordinate real general", &format!("{count} 1 {count}\n{body}"))?;
        assert!(elements(whole.values()).into_iter().eq((1..=count).map(f64::from)));
        body = body.replace("200000 1 ", "200000 x ");
        assert_refused(
            load("coordinate real general", &format!("{count} 1 {count}\n{body}")),
            "line 200002:",
        );
    }
    Ok(())
}
