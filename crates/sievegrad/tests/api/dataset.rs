use sievegrad::io::GraphDataset;

use super::*;

const PATTERN: &str = "%%MatrixMarket matrix coordinate pattern general\n";

/// A four-node folder in which `name` has other contents, or is missing if they are empty.
fn load_with(name: &str, contents: &str) -> Result<GraphDataset> {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("adjacency.mtx", &*format!("{PATTERN}4 4 2\n1 2\n2 1\n")),
        ("features.mtx", &format!("{PATTERN}4 5 2\n1 1\n4 5\n")),
        ("labels.txt", "7\n3\n7\n99\n"),
        ("split.txt", "train\nval\ntest\nnone\n"),
    ];
    let replaced = if name.starts_with("edges") { "adjacency.mtx" } else { name };
    for (file, text) in
        files.into_iter().filter(|file| file.0 != replaced).chain([(name, contents)])
    {
        if !text.is_empty() {
            std::fs::write(folder.path().join(file), text).unwrap();
        }
    }
    GraphDataset::load(folder.path())
}

#[test]
fn labels_and_splits_read_the_same_however_they_were_saved() -> Result<()> {
    let variants = [
        ("labels.txt", "7\r\n3\r\n7\r\n-1"),
        ("labels.txt", "My labels\n\nlabel\n7.0\n\"3\"\n# third\n7,\n0\n\n"),
        ("split.txt", "\u{feff}SPLIT\nTrain\nvalidation\n test \nNONE\n"),
    ];
    for (name, contents) in variants {
        let data = load_with(name, contents)?;
        assert_eq!((data.classes, elements(&data.labels)), (2, vec![1.0, 0.0, 1.0, -1.0]));
        assert_eq!(
            [&data.train, &data.validation, &data.test].map(elements),
            [[0.0], [1.0], [2.0]]
        );
    }
    Ok(())
}

#[test]
fn features_are_sparse_only_when_they_are() -> Result<()> {
    assert!(matches!(load_with("", "")?.features, AnyTensor::Sparse(_)));
    let full = load_with("features.mtx", &format!("{PATTERN}4 1 3\n1 1\n2 1\n4 1\n"))?;
    assert!(matches!(full.features, AnyTensor::Dense(_)));
    Ok(())
}

#[test]
fn an_edge_list_is_undirected_and_may_leave_the_last_nodes_out() -> Result<()> {
    let data = load_with("edges.csv", "from,to,weight\n0,1,5\n1,0,6\n2,1,7\n2,2,8\n")?;
    assert_eq!(data.adjacency.shape(), [4, 4]);
    assert_eq!(data.adjacency.pattern().coordinates()?, [[0, 1, 1, 2, 2], [1, 0, 2, 1, 2]]);
    assert_eq!(elements(data.adjacency.values()), [5.0, 6.0, 7.0, 7.0, 8.0]);
    Ok(())
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let refusals = [
        ("labels.txt", "1\n2\n3\n", "labels.txt: there are 3 entries, but the graph has 4 nodes"),
        ("labels.txt", "1\n2\n3\n4\n5\n", "there are 5 entries"),
        ("labels.txt", "1\n2\nthree\n4\n", "labels.txt, line 3: \"three\" is not an integer label"),
        ("labels.txt", "1.5\n2\n3\n4\n", "labels.txt, line 1: \"1.5\""),
        ("labels.txt", "0,1\n1,2\n2,3\n3,4\n", "labels.txt, line 1: \"0,1\""),
        ("labels.txt", "", "labels.txt"),
        (
            "split.txt",
            "train\ntset\nval\ntest\n",
            "split.txt, line 2: \"tset\" is not train, val, test or none",
        ),
        ("split.txt", "train\ntrain\ntest\ntest\n", "no node is marked val"),
        ("features.mtx", "", "features.mtx: no such file"),
        ("features.mtx", &format!("{PATTERN}3 5 0\n"), "features.mtx: there are 3 rows"),
        (
            "features.mtx",
            "%%MatrixMarket matrix array real general\n4 1\n1\nnan\n1\n1\n",
            "a value is NaN",
        ),
        (
            "adjacency.mtx",
            &format!("{PATTERN}4 5 0\n"),
            "adjacency.mtx: shape [4, 5] is not square",
        ),
        (
            "edges.txt",
            "1 2\n3 4\n",
            "edges.txt, line 2: node 4 is not among the 4 nodes, which count from 0",
        ),
        ("adjacency.mtx.gz", "another", "is there too"),
    ];
    for (name, contents, cause) in refusals {
        assert_refused(load_with(name, contents), cause);
    }
}
