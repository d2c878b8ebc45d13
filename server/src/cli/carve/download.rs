//! Saving one node's archive: whole or not at all, and never over another file.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use reqwest::header::CONTENT_TYPE;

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
    for path in Packing::ALL.map(path) {
        let Ok(there) = path.symlink_metadata() else { continue };
        let path = path.display();
        ensure!(there.len() == size, "{path} exists and is not this archive: move it away");
        output::note(format_args!(
            "{path} exists and has the archive's size, so it is left as it is."
        ));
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
    let broke_off = || format!("the archive of node {} broke off, and is not saved", node.node_id);
    while let Some(part) = api.next_part(&mut download).await.with_context(broke_off)? {
        draft.write_all(&part).with_context(cannot_write)?;
        received += part.len() as u64;
        progress.set_position(received);
    }
    // A proxy may have taken the reply's length away.
    ensure!(received == size, "{}: it has {received} of {size} bytes", broke_off());
    draft.as_file().sync_all().with_context(cannot_write)?;
    draft.persist_noclobber(&path).map_err(|failure| failure.error).with_context(cannot_write)?;
    drop(progress);
    // A reader that has gone must not make a success of the archives that are still to come.
    _ = writeln!(io::stdout(), "{}", printable(&path.to_string_lossy()));
    Ok(())
}

/// A node chooses its own name, so only plain characters of it go into a file's.
fn safe_name(node: &CarveNode) -> String {
    let name = host(&node.hostname, &node.host_identifier).chars().take(HOST_CHARACTERS);
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-.".contains(character);
    name.map(|character| if is_plain(character) { character } else { '_' }).collect()
}
