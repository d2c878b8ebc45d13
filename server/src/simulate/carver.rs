//! A simulated agent's carver. Any path is a small file, unless it has `missing` in it.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use uuid::Uuid;

use super::server::{Fault, Server};

/// Small, so that even this archive takes several.
const BLOCK_BYTES: usize = 1_000;

/// The rows for a carve's query, or `None` for other SQL.
pub(crate) fn answer(sql: &str) -> Option<Vec<Value>> {
    if !sql.contains("FROM carves WHERE carve = 1") {
        return None;
    }
    let row = json!({"carve_guid": Uuid::new_v4().to_string(), "status": "SCHEDULED"});
    Some(if sql.contains("missing") { Vec::new() } else { vec![row] })
}

/// The guid to upload under, if these rows promise an upload.
pub(super) fn guid(rows: &[Value]) -> Option<&str> {
    rows.first()?["carve_guid"].as_str()
}

/// Like osqueryd, it never resumes an upload that failed. Unlike it, it does not wait to begin.
pub(super) async fn upload(
    server: &Server,
    host: &str,
    key: &str,
    guid: &str,
) -> Result<(), Fault> {
    let archive = archive(host);
    let start = json!({
        "block_count": archive.len().div_ceil(BLOCK_BYTES),
        "block_size": BLOCK_BYTES,
        "carve_size": archive.len(),
        "carve_id": guid,
        "request_id": guid,
        "node_key": key,
    });
    let session = server.post("carve/start", Some(key), &start).await?.rest.remove("session_id");
    let session = session.ok_or_else(|| Fault::Passing("a carve got no session".to_owned()))?;
    for (number, block) in archive.chunks(BLOCK_BYTES).enumerate() {
        let data = BASE64_STANDARD.encode(block);
        let block =
            json!({"block_id": number, "session_id": session, "request_id": guid, "data": data});
        server.post("carve/block", Some(key), &block).await?;
    }
    Ok(())
}

/// A tar of one short file: its header, its text, and two records of zeros.
fn archive(host: &str) -> Vec<u8> {
    const RECORD: usize = 512;
    const CHECKSUM: usize = 148;
    let text = format!("This file stands for whatever was asked of {host}.\n");
    let mut archive = vec![0; 4 * RECORD];
    let put = |archive: &mut [u8], at: usize, field: &str| {
        archive[at..at + field.len()].copy_from_slice(field.as_bytes());
    };
    put(&mut archive, 0, "simulated.txt");
    // The mode, user, group, size and time, in octal.
    for (at, width, value) in
        [(100, 7, 0o644), (108, 7, 0), (116, 7, 0), (124, 11, text.len()), (136, 11, 0)]
    {
        put(&mut archive, at, &format!("{value:0width$o}"));
    }
    // The checksum counts its own field as spaces. After it comes the type: a plain file.
    put(&mut archive, CHECKSUM, "        0");
    let checksum: u32 = archive.iter().copied().map(u32::from).sum();
    put(&mut archive, CHECKSUM, &format!("{checksum:06o}\0"));
    put(&mut archive, RECORD, &text);
    archive
}
