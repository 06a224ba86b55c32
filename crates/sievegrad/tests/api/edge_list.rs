use super::*;

/// Both hold 0 -> 1 and 2 -> 0.
const WEIGHTED: [f64; 9] = [0.0, 0.5, 0.0, 0.0, 0.0, 0.0, -3.0, 0.0, 0.0];
const PLAIN: [f64; 9] = [0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0];

#[test]
fn edges_read_the_same_however_they_were_saved() {
    let weighted = [
        "0 1 0.5\n2 0 -3",
        "0\t1  0.5 # first\r\n\r\n 2\t0\t-3e0\r\n",
        "\u{feff}Source,Target,Weight\n0,1,0.5\n2,0,-3\n,,\n",
        "sep=;\nMy graph;;\n;;\nfrom;to;cost\n0;1;0,5\n2;0;-3\n",
        "\"0\", \"1\", \"0,5\"\n\"2\", \"0\", \"-3\"\n",
        "a,b,c\n0.0,1.0,.5\n2.0,0.0,-3.0\n",
        ",a,b,c\n0,0,1,0.5\n1,2,0,-3\n",
        ",,0,1,0.5\n,,2,0,-3\n",
        "Weight\tNote\tTarget\tSource\n0.5\tknows well\t1\t0\n-3\t\t0\t2\n",
        "Source,Target,Type,Id,Label,Weight\n0,1,Directed,7,\"a, b\",0.5\n2,0,Directed,8,,-3\n",
        "% asym weighted\n% 2 3 3\n0 1 0.5\n2 0 -3\n",
    ];
    let plain = [
        "# Directed graph\n# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n0\t1\n2\t0\n",
        "# ToNodeId FromNodeId\n1 0\n0 2\n",
        "# edges from one to another\n0 1\n2 0\n",
        "src,dst,timestamp\n0,1,1700000000\n2,0,1700000001\n",
        "source,target,relation\n0,1,cites\n2,0,cites\n",
    ];
    for (texts, expected) in [(&weighted[..], WEIGHTED), (&plain, PLAIN)] {
        for (text, name) in texts.iter().zip(["e.csv", "e.TSV", "e.txt", "e.edges"].iter().cycle())
        {
            let loaded = load_as(name, text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
            assert_eq!(written_out(Ok(loaded)), expected, "{text:?}");
        }
    }
}

#[test]
fn a_comment_may_give_the_shape_and_a_banner_means_matrix_market() -> Result<()> {
    assert_eq!(load_as("e.txt", "# shape: 2 7\n0 1\n")?.shape(), [2, 7]);
    assert_eq!(load_as("e.csv", "# shape: 2 7\nsource,target\n")?.values().size(), 0);
    assert_eq!(written_out(load_as("e.csv", "Table 1\n0;0;1.250,5\n0;0;1,000.25\n")), [2250.75]);
    assert_eq!(written_out(load_as("e.txt", "0 0 1\n0 0 2\n")), [3.0]);
    assert_eq!(
        written_out(load_as(
            "m.txt",
            "%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 5\n"
        )),
        [5.0]
    );
    Ok(())
}

#[test]
fn what_is_wrong_or_ambiguous_is_named() {
    let refusals = [
        ("", "e.csv: there are no edges"),
        ("source,target\n", "there are no edges"),
        ("Alice,Bob\nBob,Carol\n", "line 1: \"Alice,Bob\" is not two node numbers"),
        ("source,target\nAlice,Bob\n1,2\n", "line 2: \"Alice,Bob\" is not two node numbers"),
        ("0,x\n1,2\n", "line 1: \"0,x\""),
        ("0.5,1.5\n", "line 1"),
        ("id,user,item\n0,1,2\n", "name the source, target and weight"),
        ("0 1 {}\n", "with data=False"),
        ("n/a\t1\n1\t2\n", "line 1: \"n/a\\t1\" is not two node numbers"),
        ("about 0,1\n1,2\n", "line 1"),
        ("0,1\n#N/A,2\n", "line 2: node \"#N/A\""),
        ("0,1\n\n1,-2\n", "line 3: node -2 is not among"),
        ("0,1\n1,5000000000\n", "line 2: node 5000000000"),
        ("0,1\n1,2.5\n", "line 2: node \"2.5\" is not a whole number"),
        ("0,1\n1,2,3\n", "line 2: the line fills 3 columns, not 2"),
        ("0,1,1\n1,2\n", "line 2: the line fills 2 columns, not 3"),
        ("0,1,heavy\n", "line 1: weight \"heavy\""),
        ("0,1,2,3\n", "line 1: there are 4 columns; name the source, target and weight"),
        ("source,target,cost,length\n0,1,2,3\n", "line 2: there are 4 columns"),
        ("0\t1\t1,000\n", "may mark decimals or thousands"),
        ("# shape: 2 2\n0,2\n", "line 2: node 2 is not among the 2 nodes"),
    ];
    for (text, cause) in refusals {
        assert_refused(load_as("e.csv", text), cause);
    }
    assert_refused(load_as("e.xlsx", "0,1\n"), "the name must end in");
}

#[test]
fn a_long_list_keeps_its_edges_and_line_numbers_around_comments() -> Result<()> {
    let line = |n: u32| {
        if n.is_multiple_of(9999) {
            format!("# part\n{n}\t{}\n", n * 9001)
        } else {
            format!("{n}\t{}\n", n * 9001)
        }
    };
    let text: String = (0..300_000).map(line).collect();
    let edges = load_as("e.txt", &text)?.into_sparse()?;
    assert!(edges.pattern().coordinates()?[1].iter().copied().eq((0..300_000).map(|n| n * 9001)));
    assert_refused(load_as("e.txt", text + "7\n"), "line 300032:");
    Ok(())
}

#[test]
fn unfamiliar_headers_still_tell_indices_and_times_from_nodes_and_weights() {
    for text in [
        "user_id,item_id,timestamp\n1,0,99\n0,1,98\n",
        "edge_id,user,item\n0,1,0\n1,0,1\n",
        ",0,1\n0,1,0\n1,0,1\n",
        ",0,1\n,1,0\n",
    ] {
        assert_eq!(written_out(load_as("e.csv", text)), [0.0, 1.0, 1.0, 0.0], "{text}");
    }
    assert_eq!(written_out(load_as("e.csv", ",0,1\n0,1,1\n")), [0.0, 0.0, 0.0, 1.0]);
}
