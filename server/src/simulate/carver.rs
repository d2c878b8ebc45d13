//! A simulated agent's carver. Any path is a small file, unless it has `missing` in it.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    agent::{Fault, Server},
    machine::Machine,
};

/// Small, so that even this archive takes several.
const BLOCK_BYTES: usize = 1_000;

/// The rows for a carve's query, or `None` for other SQL. It notes the guid to upload under.
pub(super) fn answer(sql: &str, scheduled: &mut Vec<String>) -> Option<Vec<Value>> {
    if !sql.contains("FROM carves WHERE carve = 1") {
        return None;
    }
    if sql.contains("missing") {
        return Some(Vec::new());
    }
    let guid = Uuid::new_v4().to_string();
    scheduled.push(guid.clone());
    Some(vec![json!({"carve_guid": guid, "status": "SCHEDULED"})])
}

/// Like osqueryd, it never resumes an upload that failed. Unlike it, it does not wait to begin.
pub(super) async fn upload(
    server: &Server,
    machine: Machine,
    key: &str,
    guid: &str,
) -> Result<(), Fault> {
    let archive = archive(machine);
    let start = json!({
        "block_count": archive.len().div_ceil(BLOCK_BYTES),
        "block_size": BLOCK_BYTES,
        "carve_size": archive.len(),
        "carve_id": guid,
        "request_id": guid,
        "node_key": key,
    });
    let session = server.post("carve/start", Some(key), &start).await?.session_id;
    let session = session.ok_or_else(|| Fault::Passing("a carve got no session".to_owned()))?;
    for (number, block) in archive.chunks(BLOCK_BYTES).enumerate() {
        let data = BASE64_STANDARD.encode(block);
        let block =
            json!({"block_id": number, "session_id": session, "request_id": guid, "data": data});
        server.post("carve/block", Some(key), &block).await?;
    }
    Ok(())
}

fn archive(machine: Machine) -> Vec<u8> {
    let text = format!("This file stands for whatever was asked of {}.\n", machine.name());
    let mut header = tar::Header::new_ustar();
    header.set_size(text.len() as u64);
    header.set_mode(0o644);
    let mut archive = tar::Builder::new(Vec::new());
    let added = archive.append_data(&mut header, "simulated.txt", text.as_bytes());
    added.and_then(|()| archive.into_inner()).expect("writing to memory")
}
