//! Certificates from the `openssl` program, and its verdict on a server's, which is an agent's too.

use std::{
    ffi::OsString,
    fs,
    path::Path,
    process::{Command, Stdio},
    sync::LazyLock,
};

use tempfile::TempDir;

static FILES: LazyLock<Vec<(OsString, Vec<u8>)>> = LazyLock::new(|| {
    let folder = TempDir::new().expect("a temporary folder");
    let mut script = Command::new("sh");
    let output = script.args(["-c", include_str!("openssl.sh")]).current_dir(&folder).output();
    let output = output.expect("sh");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let files = fs::read_dir(&folder).expect("the folder").map(|file| file.expect("a file"));
    files.map(|file| (file.file_name(), fs::read(file.path()).expect("its bytes"))).collect()
});

/// A folder with each of the files that `openssl.sh` makes.
pub fn certificates() -> TempDir {
    let folder = TempDir::new().expect("a temporary folder");
    for (name, bytes) in &*FILES {
        fs::write(folder.path().join(name), bytes).expect("a copy");
    }
    folder
}

/// Whether OpenSSL, trusting only `ca`, takes the server at `address` for `name`.
pub fn accepts(address: &str, ca: &Path, name: &str) -> bool {
    let is_address = name.parse::<std::net::IpAddr>().is_ok();
    Command::new("openssl")
        .args(["s_client", "-connect", address, "-servername", name, "-verify_return_error"])
        .args([if is_address { "-verify_ip" } else { "-verify_hostname" }, name])
        .args(["-no-CApath", "-no-CAstore", "-CAfile"])
        .arg(ca)
        .stdin(Stdio::null())
        .output()
        .expect("openssl, which tests/run installs")
        .status
        .success()
}
