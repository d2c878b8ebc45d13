//! A store on a client of your own, with no sqlx. Here the "client" is the file system: each job is
//! a file in its device's folder. With Diesel, SeaORM or tokio-postgres, the two reads are `SELECT`s.
//!
//! `cargo run --example own_client`, and `cargo test --example own_client` for its tests.

use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Context;
use dispatch_cache_moka::MokaCache;
use dispatch_queries::{IdParts, NodeIdType, Queries, ScanWork, Scanned, WorkSource, async_trait};
use tokio::fs;
use uuid::Uuid;

#[derive(Clone, Copy, Debug)]
struct Device {
    tenant: u32,
    id: Uuid,
}

impl NodeIdType for Device {
    fn parts(&self) -> impl IdParts {
        (self.tenant, self.id)
    }
}

#[derive(Clone, Debug)]
struct Job {
    id: String,
    command: String,
}

/// Holds `<tenant>.<device>/<job>`.
struct Spool(PathBuf);

#[async_trait]
impl ScanWork for Spool {
    type Node = Device;
    type Item = Job;
    type Error = anyhow::Error;

    async fn pending(&self, device: &Device) -> anyhow::Result<Vec<Job>> {
        self.jobs_of(device).await
    }

    async fn pending_nodes(&self) -> anyhow::Result<Vec<Device>> {
        self.devices_with_jobs().await
    }
}

impl Spool {
    fn folder(&self, device: &Device) -> PathBuf {
        self.0.join(format!("{}.{}", device.tenant, device.id))
    }

    async fn jobs_of(&self, device: &Device) -> anyhow::Result<Vec<Job>> {
        // A spool that has gone is a failure, and must not read as "no jobs".
        fs::metadata(&self.0).await?;
        let folder = self.folder(device);
        let mut jobs = Vec::new();
        for id in if_found(names_in(&folder).await)?.unwrap_or_default() {
            if let Some(command) = if_found(fs::read_to_string(folder.join(&id)).await)? {
                jobs.push(Job { id, command });
            }
        }
        Ok(jobs)
    }

    async fn devices_with_jobs(&self) -> anyhow::Result<Vec<Device>> {
        let mut devices = Vec::new();
        for name in names_in(&self.0).await? {
            if !names_in(&self.0.join(&name)).await?.is_empty() {
                let (tenant, id) = name.split_once('.').context("a stray folder")?;
                devices.push(Device { tenant: tenant.parse()?, id: id.parse()? });
            }
        }
        Ok(devices)
    }

    async fn add(&self, device: &Device, command: &str) -> io::Result<()> {
        let folder = self.folder(device);
        let id = Uuid::now_v7().to_string();
        // Hidden until it is whole.
        let draft = folder.join(format!(".{id}"));
        fs::create_dir_all(&folder).await?;
        fs::write(&draft, command).await?;
        fs::rename(draft, folder.join(id)).await
    }

    async fn remove(&self, device: &Device, job: &Job) -> io::Result<()> {
        fs::remove_file(self.folder(device).join(&job.id)).await
    }
}

/// In order, and without hidden files.
async fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut entries = fs::read_dir(folder).await?;
    let mut names = Vec::new();
    while let Some(entry) = entries.next_entry().await? {
        names.push(entry.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The application's long poll. It takes any store of its types, so a test can give it a fake.
async fn next_job<Db>(queries: &Queries<MokaCache, Db>, device: Device) -> anyhow::Result<Job>
where
    Db: WorkSource<Node = Device, Work = Job>,
{
    let jobs = queries.wait_for_work(device, Duration::from_secs(30)).await?;
    jobs.into_iter().next().context("no job came")
}

#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let spool = Spool(folder.path().to_owned());
    let queries = Queries::start(MokaCache::new(), Scanned::new("spool", spool)).await;
    let spool = queries.store();

    let device = Device { tenant: 1, id: Uuid::new_v4() };
    assert!(queries.node_queries(device).await?.is_empty());

    let began = Instant::now();
    spool.add(&device, "reboot").await?;
    queries.invalidate(&[device]).await;
    let job = next_job(&queries, device).await?;
    println!("{}: announced, and delivered in {:.1?}", job.command, began.elapsed());

    let namesake = Device { tenant: 2, ..device };
    assert!(queries.node_queries(namesake).await?.is_empty());
    spool.remove(&device, &job).await?;
    assert!(queries.node_queries(device).await?.is_empty());

    let began = Instant::now();
    spool.add(&device, "update").await?;
    let job = next_job(&queries, device).await?;
    println!("{}: not announced, and found by repair in {:.1?}", job.command, began.elapsed());
    Ok(())
}

#[cfg(test)]
mod tests {
    use dispatch_queries::{
        MemoryWork,
        conformance::{self, ScanSubject},
    };
    use tempfile::TempDir;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_device_gets_its_oldest_job() {
        let jobs = MemoryWork::new();
        let queries = Queries::start(MokaCache::new(), jobs.clone()).await;
        let device = Device { tenant: 1, id: Uuid::nil() };
        assert!(next_job(&queries, device).await.is_err());

        jobs.push(device, Job { id: "1".into(), command: "reboot".into() });
        jobs.push(device, Job { id: "2".into(), command: "update".into() });
        assert_eq!(next_job(&queries, device).await.unwrap().command, "reboot");
    }

    type Written = Result<(), Box<dyn std::error::Error + Send + Sync>>;

    struct Scratch {
        spool: Spool,
        folder: TempDir,
    }

    #[async_trait]
    impl ScanSubject for Scratch {
        type Store = Spool;

        fn store(&self) -> &Spool {
            &self.spool
        }

        fn node(&self, number: u32) -> Device {
            Device { tenant: number % 2, id: Uuid::from_u128((number / 2).into()) }
        }

        async fn create(&self, device: &Device) -> Written {
            Ok(self.spool.add(device, "reboot").await?)
        }

        async fn finish(&self, device: &Device, job: Job) -> Written {
            Ok(self.spool.remove(device, &job).await?)
        }

        async fn disconnect(&self) {
            fs::remove_dir_all(self.folder.path()).await.unwrap();
        }
    }

    async fn scratch() -> Scratch {
        let folder = tempfile::tempdir().unwrap();
        Scratch { spool: Spool(folder.path().to_owned()), folder }
    }

    conformance::scan_suite!(spool, scratch());
}
