//! Giving an archive back, a part at a time. It is never unpacked to disk.

use dispatch_queries::{Error, ErrorKind, NodeId, QueryId, tables::Tables};

use super::{
    Carves,
    statements::{pieces, targets, uploads::Upload},
};
use crate::wire::carves::Packing;

const PART_BYTES: usize = 1 << 20;

pub(crate) struct Archive {
    tables: Tables,
    upload: Upload,
    position: u64,
}

impl Carves {
    /// The archive of a node that is done.
    pub(crate) async fn archive(&self, id: QueryId, node: NodeId) -> Result<Archive, Error> {
        let carve = self.stored(id).await?;
        let seq = carve.seq;
        let find = async || targets::archive(&mut self.tables.read().await?, seq, node).await;
        let mut upload = find().await?;
        if upload.is_none() {
            self.up_to_date(carve).await?;
            upload = find().await?;
        }
        let missing = || format!("carve {id} has no whole archive from node {node}");
        let upload = upload.ok_or_else(|| Error::new(ErrorKind::NotFound, missing()))?;
        Ok(Archive::new(self.tables.clone(), upload))
    }
}

impl Archive {
    pub(super) fn new(tables: Tables, upload: Upload) -> Self {
        Self { tables, upload, position: 0 }
    }

    pub(crate) fn size(&self) -> u64 {
        self.upload.size
    }

    /// The next part, or `None` at the end. No connection is held between parts.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        if self.position == self.upload.size {
            return Ok(None);
        }
        let upload = self.upload.id;
        let limit = pieces::holding(PART_BYTES, self.upload.block_size);
        let pieces =
            pieces::from(&mut self.tables.read().await?, upload, self.position, limit).await?;
        let mut part = Vec::with_capacity(pieces.iter().map(|(_, bytes)| bytes.len()).sum());
        for (start, bytes) in pieces {
            if start == self.position + part.len() as u64 {
                part.extend(bytes);
            }
        }
        if part.is_empty() {
            return Err(Error::new(
                ErrorKind::NotFound,
                "the rest of the archive has been deleted",
            ));
        }
        self.position += part.len() as u64;
        Ok(Some(part))
    }
}

/// Whether an archive of this size that begins like this holds no file.
pub(super) fn is_empty(first_bytes: &[u8], size: u64) -> bool {
    match Packing::of(first_bytes) {
        // It is only its end: two records of zeros, which some writers pad to twenty.
        Packing::Tar => matches!(size, 1_024 | 10_240) && first_bytes.iter().all(|&byte| byte == 0),
        // Those zeros become about 20 bytes. The name of any file, which has a UUID, takes more.
        Packing::Zstd => size <= 32,
    }
}
