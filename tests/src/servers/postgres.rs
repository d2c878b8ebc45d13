use std::{
    fs::{self, File, Permissions},
    io::{Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{
    account::{give_to_server, server_folder, unprivileged},
    clock::Clock,
    port::Port,
    process::{Habits, Process, retry_lost_port, run},
};

// SIGQUIT is a crash as far as clients and data go, but unlike SIGKILL it frees shared memory.
const HABITS: Habits = Habits { logs_when_ready: "is ready to accept", dies_of: Signal::SIGQUIT };

const FOLDER_PREFIX: &str = "dispatch-postgres-";

const SETTINGS: &[&str] = &[
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=300",
    "dynamic_shared_memory_type=mmap",
];
/// Autovacuum would visit each finished test's database once a minute, and there are hundreds.
const FOR_TESTS: &[&str] =
    &["fsync=off", "full_page_writes=off", "shared_buffers=32MB", "autovacuum=off"];

/// A throwaway PostgreSQL server.
#[derive(Debug)]
pub struct Postgres {
    process: Mutex<Option<Process>>,
    port: Port,
    folder: TempDir,
    launch: Launch,
    /// The numbers of the databases that have been created and not yet given out.
    spare_databases: Mutex<Range<u32>>,
    log_taken: AtomicU64,
}

/// The contents of one database at one moment.
#[derive(Clone, Debug)]
pub struct Dump(pub(crate) Vec<u8>);

impl Postgres {
    /// Starts a server that never waits for the disk. Its commits still survive [`Self::kill`].
    pub fn start() -> Self {
        Self::start_with(&[], &[])
    }

    /// Starts such a server with further settings, each as `name=value`, and with these files in
    /// its data folder, such as `pg_hba.conf` or `server.key`. Only the server can read them.
    pub fn start_with(settings: &[&str], files: &[(&str, &str)]) -> Self {
        let folder = copied_folder();
        for (name, contents) in files {
            write_data_file(folder.path(), name, contents);
        }
        Self::launched(folder, Launch::with(&[FOR_TESTS, settings].concat()))
    }

    /// Starts such a server with a system identifier that no other has.
    pub fn start_unrelated() -> Self {
        Self::launched(initialized_folder(), Launch::with(FOR_TESTS))
    }

    /// Starts a server that syncs each commit, as a production one does. For benchmarks.
    pub fn start_durable() -> Self {
        Self::launched(initialized_folder(), Launch::with(&[]))
    }

    /// Starts a server whose clock the test can step.
    pub fn start_with_clock() -> (Self, Clock) {
        let folder = copied_folder();
        let clock = Clock::in_folder(&folder);
        let launch = Launch { clock: Some(clock.clone()), ..Launch::with(FOR_TESTS) };
        (Self::launched(folder, launch), clock)
    }

    /// Starts a copy of this server that follows it, and takes only reads.
    pub fn start_standby(&self) -> Self {
        let folder = server_folder(FOLDER_PREFIX);
        let mut copy = server_program("pg_basebackup");
        copy.current_dir(&folder).args(["--pgdata=data", "--dbname", &self.url("postgres")]);
        run(copy.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]), b"");
        Self::launched(folder, self.launch.clone())
    }

    fn launched(folder: TempDir, launch: Launch) -> Self {
        let (process, port) = retry_lost_port(|| {
            let port = Port::claim();
            Ok((launch.run(folder.path(), &port)?, port))
        });
        Self {
            process: Mutex::new(Some(process)),
            port,
            folder,
            launch,
            spare_databases: Mutex::default(),
            log_taken: 0.into(),
        }
    }

    /// The loopback port that it listens on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The superuser's URL for a database.
    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port())
    }

    /// Runs statements as the superuser, in the database `postgres`. Returns what they select.
    pub fn administer(&self, sql: &str) -> String {
        let mut psql = psql(&self.url("postgres"));
        let rows = run(psql.args(["--tuples-only", "--no-align"]), sql.as_bytes());
        String::from_utf8_lossy(&rows).trim_end().to_owned()
    }

    /// All that it has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).expect("a readable log")
    }

    /// What it has logged since this was last called. It must not have been restarted meanwhile.
    pub fn take_log(&self) -> String {
        let mut log = File::open(self.folder.path().join("log")).unwrap();
        let mut text = Vec::new();
        log.seek(SeekFrom::Start(self.log_taken.load(Ordering::Relaxed))).expect("a readable log");
        let length = log.read_to_end(&mut text).expect("a readable log");
        self.log_taken.fetch_add(length as u64, Ordering::Relaxed);
        String::from_utf8_lossy(&text).into_owned()
    }

    /// The URL of an empty database.
    pub fn new_database(&self) -> String {
        let mut spare = self.spare_databases.lock().unwrap();
        if spare.is_empty() {
            // Starting psql costs nearly as much as a database, so a busy server makes several.
            let made = spare.end;
            *spare = made..made + (made / 4).clamp(1, 8);
            self.administer(&spare.clone().map(creating_database).collect::<String>());
        }
        self.url(&format!("test_{}", spare.next().expect("a spare database")))
    }

    /// Backs up a database with `pg_dump`.
    pub fn dump(&self, url: &str) -> Dump {
        Dump(run(Command::new(program("pg_dump")).arg(url), b""))
    }

    /// Drops a database, cutting off its clients, and creates it again from a dump.
    pub fn restore(&self, url: &str, dump: &Dump) {
        let name = url.strip_prefix(&self.url("")).expect("a URL from `new_database`");
        self.administer(&format!("DROP DATABASE {name} WITH (FORCE); CREATE DATABASE {name};"));
        run(psql(url).args(["--single-transaction", "--file=-"]), &dump.0);
    }

    /// Crashes the server.
    pub fn kill(&self) {
        self.process.lock().unwrap().take();
    }

    /// Crashes the server if it is running, and starts it on the same port with the same data.
    pub fn restart(&self) {
        self.kill();
        let process = retry_lost_port(|| self.launch.run(self.folder.path(), &self.port));
        *self.process.lock().unwrap() = Some(process);
    }

    /// Restarts the server as a standby that follows nobody.
    pub fn demote(&self) {
        self.kill();
        write_data_file(self.folder.path(), "standby.signal", "");
        self.restart();
    }

    /// Makes a standby take writes. Its connections stay open.
    pub fn promote(&self) {
        assert_eq!(self.administer("SELECT pg_promote()"), "t");
    }

    /// Stops every process of the server, leaving its connections open.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    /// Lets a frozen server run again.
    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    fn signal(&self, signal: Signal) {
        self.process.lock().unwrap().as_ref().expect("a running server").signal_all(signal);
    }
}

/// How a server is run, each time that it starts.
#[derive(Clone, Debug)]
struct Launch {
    settings: Vec<String>,
    clock: Option<Clock>,
}

impl Launch {
    fn with(settings: &[&str]) -> Self {
        let settings = SETTINGS.iter().chain(settings).map(|&setting| setting.to_owned());
        Self { settings: settings.collect(), clock: None }
    }

    fn run(&self, folder: &Path, port: &Port) -> Result<Process, String> {
        let mut postgres = server_program("postgres");
        postgres.args(["-D", "data", "-p", &port.number().to_string()]);
        postgres.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        postgres.envs(self.clock.iter().flat_map(Clock::environment));
        Process::start(postgres, folder, HABITS)
    }
}

/// From version 15 on, the default is to copy through the log, which costs half as much again.
fn creating_database(number: u32) -> String {
    format!(
        r"SELECT 'CREATE DATABASE test_{number}' || CASE WHEN :SERVER_VERSION_NUM >= 150000
            THEN ' STRATEGY FILE_COPY' ELSE '' END \gexec
        "
    )
}

fn initialized_folder() -> TempDir {
    let folder = server_folder(FOLDER_PREFIX);
    let mut initdb = server_program("initdb");
    initdb.current_dir(&folder).args(["--pgdata=data", "--username=postgres", "--auth=trust"]);
    run(initdb.args(["--encoding=UTF8", "--locale=C", "--no-sync"]), b"");
    folder
}

/// A copy of one such folder, which takes a fraction of `initdb`'s time.
fn copied_folder() -> TempDir {
    static ARCHIVE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let original = initialized_folder();
        run(Command::new("tar").current_dir(&original).args(["-cf", "-", "data"]), b"")
    });
    let folder = server_folder(FOLDER_PREFIX);
    run(unprivileged(Command::new("tar")).current_dir(&folder).args(["-xf", "-"]), &ARCHIVE);
    folder
}

fn write_data_file(folder: &Path, name: &str, contents: &str) {
    let file = folder.join("data").join(name);
    fs::write(&file, contents).expect("room for a file");
    fs::set_permissions(&file, Permissions::from_mode(0o600)).expect("a file of our own");
    give_to_server(&file);
}

fn psql(url: &str) -> Command {
    let mut psql = Command::new(program("psql"));
    psql.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--dbname", url]);
    psql
}

fn server_program(name: &str) -> Command {
    let mut command = Command::new(program(name));
    // macOS's PostgreSQL does not start without a locale, and we read its log in English.
    command.env("LC_ALL", "C");
    unprivileged(command)
}

/// Debian keeps each version's programs in a folder that is not on `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = versions.map(|version| version.path().join("bin"));
    let newest = folders.filter(|folder| folder.join("initdb").exists()).max();
    newest.unwrap_or_default().join(name)
}
