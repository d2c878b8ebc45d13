//! Saving one node's archive: whole and with its SHA-256 or not at all, and never over another file.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use reqwest::header::CONTENT_TYPE;
use sha2::{Digest, Sha256};

use crate::{
    cli::{api::Api, listing::host},
    files,
    output::{self, text::printable},
    wire::carves::{CarveNode, Packing},
};

const HOST_CHARACTERS: usize = 64;

pub(super) async fn save(api: &Api, carve: &str, node: &CarveNode, folder: &Path) -> Result<()> {
    let stem = format!("carve-{carve}-{}-{}", node.node_id, safe_name(node));
    let path = |packing: Packing| folder.join(format!("{stem}.{}", packing.extension()));
    let size = node.size.context("the server did not give the archive's size")?;
    let sha256 = node.sha256.as_deref().with_context(|| {
        format!("the server has no SHA-256 of node {}'s archive yet: try again", node.node_id)
    })?;
    for path in Packing::ALL.map(path) {
        let Ok(there) = path.symlink_metadata() else { continue };
        let is_same = there.is_file() && there.len() == size && sha256_of(&path)? == sha256;
        let path = path.display();
        ensure!(is_same, "{path} exists and is not this archive: move it away");
        output::note(format_args!("{path} has the archive's SHA-256, so it is left as it is."));
        return Ok(());
    }

    let mut download =
        api.download(&["carves", carve, "nodes", &node.node_id.to_string(), "archive"]).await?;
    let media_type = download.headers().get(CONTENT_TYPE);
    let is_sent = |packing: &Packing| media_type.is_some_and(|sent| sent == packing.media_type());
    let path = path(Packing::ALL.into_iter().find(is_sent).unwrap_or(Packing::Tar));
    let cannot_write = || format!("cannot write {}", path.display());

    files::private_folder(folder)?;
    // Only its owner can read it. It is removed if this fails, and its name shows if it was not.
    let draft = tempfile::Builder::new().prefix(&stem).suffix(".partial").tempfile_in(folder);
    let mut draft = draft.with_context(cannot_write)?;
    let progress = output::progress(size, "{bar:30} {bytes} of {total_bytes}");
    let mut received = 0;
    let mut hash = Sha256::new();
    let broke_off = || format!("the archive of node {} broke off, and is not saved", node.node_id);
    while let Some(part) = api.next_part(&mut download).await.with_context(broke_off)? {
        draft.write_all(&part).with_context(cannot_write)?;
        hash.update(&part);
        received += part.len() as u64;
        progress.set_position(received);
    }
    // A proxy may have taken the reply's length away.
    ensure!(received == size, "{}: it has {received} of {size} bytes", broke_off());
    let found = hex::encode(hash.finalize());
    ensure!(
        found == sha256,
        "the archive of node {} has changed since it came, and is not saved: its SHA-256 is \
        {found}, and was {}",
        node.node_id,
        printable(sha256)
    );
    draft.as_file().sync_all().with_context(cannot_write)?;
    draft.persist_noclobber(&path).map_err(|failure| failure.error).with_context(cannot_write)?;
    drop(progress);
    // A reader that has gone must not make a success of the archives that are still to come.
    _ = writeln!(io::stdout(), "{}", printable(&path.to_string_lossy()));
    Ok(())
}

fn sha256_of(path: &Path) -> Result<String> {
    let cannot_read = || format!("cannot read {}", path.display());
    let mut file = File::open(path).with_context(cannot_read)?;
    let mut hash = Sha256::new();
    let mut part = vec![0; 64 << 10];
    loop {
        match file.read(&mut part).with_context(cannot_read)? {
            0 => return Ok(hex::encode(hash.finalize())),
            length => hash.update(&part[..length]),
        }
    }
}

/// A node chooses its own name, so only plain characters of it go into a file's.
fn safe_name(node: &CarveNode) -> String {
    let name = host(&node.hostname, &node.host_identifier).chars().take(HOST_CHARACTERS);
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-.".contains(character);
    name.map(|character| if is_plain(character) { character } else { '_' }).collect()
}
