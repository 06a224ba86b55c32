//! What is written reads back, and what is damaged is refused.

use std::path::PathBuf;

use sievegrad::conformance::in_format;
use sievegrad::io::{Contents, read, write_atomically};
use sievegrad::{DType, NamedTensors, Rng, load, random, save};

use super::*;

fn scratch(name: &str) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    (folder, path)
}

fn samples() -> Result<Vec<AnyTensor>> {
    let mut rng = Rng::new(0);
    let mut all: Vec<AnyTensor> =
        vec![rng.normal([3, 4], DType::F64)?.into(), triplets(&[], [3, 0]).into()];
    for shape in [[6, 8], [7, 9]] {
        for format in FORMATS {
            let pattern = in_format(&random(&shape, 0.3, DType::F32, &mut rng)?, format)?;
            all.push(
                SparseTensor::new(
                    &pattern,
                    &rng.uniform([pattern.nnz()], -50.0, 50.0, DType::F64)?,
                )?
                .into(),
            );
        }
    }
    for shape in [&[9][..], &[2, 3, 4]] {
        all.push(random(shape, 0.5, DType::F64, &mut rng)?.into());
        all.push(rng.normal(shape, DType::F64)?.into());
    }
    Ok(all)
}

#[test]
fn every_tensor_reads_back_from_every_kind_of_file_that_can_hold_it() -> Result<()> {
    for ending in
        ["safetensors", "npz", "npy", "mtx", "mtx.gz", "MTX.bz2", "csv", "tsv.gz", "txt", "edges"]
    {
        let (_folder, path) = scratch(&format!("a.{ending}"));
        for (sample, dtype) in
            samples()?.iter().flat_map(|sample| DType::ALL.map(|dtype| (sample, dtype)))
        {
            let (tensor, rank) = (sample.to_dtype(dtype)?, sample.shape().len());
            if !ending.starts_with(['s', 'n'])
                && (rank > 2 || rank == 1 && !ending.starts_with(['m', 'M']))
            {
                assert_refused(save(&path, &tensor), "use .npz or .safetensors");
                continue;
            }
            save(&path, &tensor)?;
            let back = load(&path)?;
            assert_eq!(
                (back.shape(), written_out(Ok(back.clone()))),
                (tensor.shape(), written_out(Ok(tensor.clone()))),
                "{ending}"
            );
            if ending == "safetensors" {
                assert_eq!(format!("{back:?}"), format!("{tensor:?}"));
            } else if ending != "npy" && tensor.as_dense().is_none() {
                assert_eq!(
                    back.values().size(),
                    tensor.values().size(),
                    "{ending} lost stored zeros"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn text_keeps_every_bit_and_lists_half_of_a_symmetry() -> Result<()> {
    let (_folder, path) = scratch("a.mtx");
    let awkward = [0.1 + 0.2, 5e-324, f64::MAX, -0.0, 100.0, 1e22, f64::NEG_INFINITY, f64::NAN];
    save(&path, &vector(&awkward))?;
    assert_eq!(format!("{:?}", written_out(load(&path))), format!("{awkward:?}"));
    save(&path, &vector(&[i64::MIN, i64::MAX]))?;
    assert_eq!(load(&path)?.values().to_vec::<i64>()?, [i64::MIN, i64::MAX]);

    let lower = triplets(&[(1, 0, 7.0), (2, 0, 1.5), (2, 1, 2.0)], [3, 3]);
    let (symmetric, skew) = (lower.add(&lower.t()?)?, lower.sub(&lower.t()?)?);
    let files: [(AnyTensor, _); 4] = [
        (symmetric.to_dense()?.into(), "array real symmetric\n3 3\n0\n7\n1.5\n0\n2\n0\n"),
        (skew.to_dense()?.into(), "array real skew-symmetric\n3 3\n7\n1.5\n2\n"),
        (symmetric.into(), "coordinate real symmetric\n3 3 3\n2 1 7\n3 1 1.5\n3 2 2\n"),
        (skew.into(), "coordinate real skew-symmetric\n3 3 3\n2 1 7\n3 1 1.5\n3 2 2\n"),
    ];
    for (tensor, text) in files {
        save(&path, &tensor)?;
        assert_eq!(
            std::fs::read_to_string(&path).unwrap(),
            format!("%%MatrixMarket matrix {text}")
        );
        assert_eq!(written_out(load(&path)), written_out(Ok(tensor)));
    }
    Ok(())
}

#[test]
fn names_are_kept_as_text_and_must_not_collide() -> Result<()> {
    let (_folder, path) = scratch("a.safetensors");
    let sparse = AnyTensor::from(triplets(&[(0, 0, 1.0)], [1, 1]));
    let mut named = NamedTensors::from([
        ("größe \"1\"/a.b".into(), sparse),
        ("tensor".into(), Tensor::scalar(2)?.into()),
    ]);
    save(&path, &named)?;
    assert_eq!(format!("{:?}", read(&path)?), format!("{:?}", Contents::from(&named)));
    assert_refused(load(&path), "one tensor is needed, but there are 2");
    assert_refused(save(path.with_extension("npz"), &named), "use .safetensors");
    named.insert("größe \"1\"/a.b.values".into(), vector(&[1]).into());
    assert_refused(save(&path, &named), "is taken");
    Ok(())
}

#[test]
fn a_file_of_the_first_version_opens_and_a_later_version_is_refused() -> Result<()> {
    let file = |version: u32| {
        let header = format!(
            r#"{{"__metadata__":{{"sievegrad":"{{\"version\":{version},\"unnamed\":true,\"sparse\":{{\"tensor\":{{\"format\":\"2:4\",\"shape\":[1,4]}}}}}}"}},
            "tensor.values":{{"dtype":"I32","shape":[2],"data_offsets":[0,8]}},"tensor.mask":{{"dtype":"U8","shape":[1,1],"data_offsets":[8,9]}}}}"#
        );
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[3, 0, 0, 0, 4, 0, 0, 0, 0b1010]]
            .concat()
    };
    assert_eq!(written_out(load_as("a.safetensors", file(1))), [0.0, 3.0, 0.0, 4.0]);
    assert_refused(load_as("a.safetensors", file(2)), "version 2");
    Ok(())
}

#[test]
fn no_cut_or_changed_byte_panics_and_every_cut_is_noticed() -> Result<()> {
    let all = samples()?;
    for (name, samples) in [
        ("a.safetensors", &all[2..7]),
        ("a.npz", &all[5..6]),
        ("a.npy", &all[..1]),
        ("a.mtx.gz", &all[2..3]),
    ] {
        let (_folder, path) = scratch(name);
        for sample in samples {
            save(&path, sample)?;
            let bytes = std::fs::read(&path).unwrap();
            for at in 0..bytes.len() {
                assert_refused(load_as(name, &bytes[..at]), name);
                for byte in [0xff, b'9', bytes[at] ^ 1] {
                    let _ = load_as(name, [&bytes[..at], &[byte], &bytes[at + 1..]].concat());
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_failed_write_leaves_the_earlier_file_and_nothing_else() {
    let (folder, path) = scratch("a.mtx");
    std::fs::write(&path, "earlier").unwrap();
    let full_disk = |out: &mut dyn std::io::Write| {
        out.write_all(&[7; 100_000]).and(Err(std::io::ErrorKind::StorageFull.into()))
    };
    assert_refused(write_atomically(&path, |out| full_disk(out)), "a.mtx: no storage space");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "earlier");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    assert_refused(save(folder.path().join("no/a.npy"), &vector(&[1])), "a.npy");
}

#[cfg(unix)]
#[test]
fn a_write_keeps_permissions_and_goes_through_links() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (folder, path) = scratch("a.npy");
    let mode = |path: &PathBuf| std::fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let [link, plain] = ["link.npy", "plain"].map(|name| folder.path().join(name));
    std::fs::write(&plain, "").unwrap();
    save(&path, &vector(&[1]))?;
    assert_eq!(mode(&path), mode(&plain));
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
    symlink(&path, &link).unwrap();
    save(&link, &vector(&[2]))?;
    assert_eq!(
        (written_out(load(&path)), mode(&path), link.is_symlink()),
        (vec![2.0], 0o600, true)
    );
    Ok(())
}
