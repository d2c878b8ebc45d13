use super::*;
use crate::text_file::utf16;

fn found(file: impl AsRef<[u8]>, column: Option<&str>) -> Result<Found, String> {
    read(&Text::decode(file.as_ref()), column).map_err(|error| error.to_string())
}

#[test]
fn every_form_of_a_file_gives_the_same_hosts() {
    for file in [
        "a\nb\nc",
        "\u{feff}# name, today\r\n\r\n a\u{a0}\r\n\"b\"\r\u{feff}c\u{200b}\ra",
        "Hostname,Notes\na,\"new screen, ticket\n#5120\"\nb,27\" screen\nc,\"\"\"x\"\"\nsep=,\"",
        "Ticket,Hostname\n#5120,a\n# retired below,\n#5133,b\n1,c",
        "#,HOST NAME\n#1,a\n#2,b\n#3,c",
        "# hostname,notes\na,x\n#old,y\nb,\nc,z",
        "#TYPE Selected.Computer\n\"Name\",\"OS\"\n\"a\",\"x\"\n\"b\",\"Host\"\n\"c\",\"x\"",
        "\nName\n----\na   \nb   \nc   \n\n",
        "| Owner | Host |\n|---|:--|\n| x | a |\n| x | b |\n| x | c |",
        "```csv\nNote,Hostname\nx,a\nx,b\nx,c\n```",
        "Owner,Serial Number\nx,a\nx,b\nx,c",
        "Our tills\n\nHostname\na\nb\nc",
        "Hosts, March\nName:;Q1\nExported;today\n;;\nNote;Hostname;Size\n1,5;a;1\n2,5;b;\n3,5;c;1",
        "Hostname;Place\na;Main St, 1, left\nb;Main St, 2\nc;Main St, 3",
        "\"SEP=:\"\nnote:hostname\nx,y:a\nx,y:b\nx,y:c",
        "sep=\t\nnote\thostname\nx\ta\n\t\nx\tb\nx\tc",
        ",Hostname,\n,a,\n,b,\n,Hostname,\n,c,",
    ] {
        for saved in [file.as_bytes().to_vec(), utf16(file)] {
            assert_eq!(found(saved, None).expect(file).hosts, ["a", "b", "c"], "{file:?}");
        }
    }
    assert_eq!(found(b"Owner,Hostname\nS\xf8ren,a\n\xe9,b", None).unwrap().hosts, ["a", "b"]);
}

#[test]
fn a_column_is_chosen_by_its_heading_or_number() {
    for (file, column) in [
        ("#1\ta\n#2\tb", "2"),
        ("a,Computer\nb,Host", "1"),
        ("Asset,Hostname\na,x\nb,y", "1"),
        ("host,Asset tag\nx, \"a\"\ny,b", "asset_tag"),
    ] {
        assert_eq!(found(file, Some(column)).expect(file).hosts, ["a", "b"], "{file:?}");
    }
}

#[test]
fn every_row_that_gives_no_host_is_accounted_for() {
    assert_eq!(found("a\nhost\nb", None).unwrap().hosts, ["a", "host", "b"]);
    assert_eq!(
        found("Our tills\n\nHostname,Note\na,\"1\n2\"\n#b,3", None).unwrap().notes,
        [
            "Reading the hosts under the heading \"Hostname\" on line 3.",
            "Took 2 lines for a title, comment or heading: 1, 6."
        ]
    );
}

#[test]
fn a_doubtful_file_is_refused_with_its_line() {
    for (file, cause) in [
        (&b"Hostname,Place\na,\"Main St, floor 1\nb,x\nc,y\n"[..], "line 2 opens a quote"),
        (b"Hostname;Place\n\na;\"Main St\nb;\"x, y\"\nc;z\n", "line 3 opens a quote"),
        (b"a\n\"b", "line 2 opens a quote"),
        (b"a\nb\nHostname\nc", "line 3 is a header, and line 1 above"),
        (b"Hostname,Hostname\na,b", "line 1 has the heading \"Hostname\" more than once"),
        (b"Hostname,Note\na,x\ns\xf8ren-pc,y", "the host on line 3 is not UTF-8"),
        (b"a\0\n\0", "it is not UTF-8"),
        (b"\n# none\n", "it holds no host"),
        (b"Owner,Hostname\nSmith, Jo,a\n", "line 2 has more values than there are headings"),
        (b"Name,State,Host\na,on,esx\n", "line 1 has both \"Name\" and \"Host\""),
        (b"VM,Host\na,esx\n", "line 1 has both \"VM\" and \"Host\""),
        (b"nodes,rows,host,node_ids\n1,2,bastion,5\n", "it counts the values that nodes gave"),
        (b"c,a\n", "line 1 has several values"),
        (b"host\nc,a\n", "line 2 has several values"),
        (b"host,note\nc,\n\n,lost\n", "line 4 has no host in column 1"),
    ] {
        let error = found(file, None).unwrap_err();
        assert!(error.starts_with(cause), "{}: {error}", file.escape_ascii());
    }
}

#[test]
fn results_name_their_nodes_by_id_unless_another_column_is_asked_for() {
    let file = "node_id,node_host,node_rows,node_error,hostname\n1,a,2,,x\n1,a,2,,y\n7,a,1,,z";
    let hosts = |column| found(file.as_bytes(), column).unwrap().hosts;
    assert_eq!(hosts(None), ["id:1", "id:7"]);
    assert_eq!(hosts(Some("node_id")), ["id:1", "id:7"]);
    assert_eq!(hosts(Some("node_host")), ["a"]);
}
