//! What people call the platforms, in the words that osquery has for them.

/// The platforms that a folded value stands for, besides any of its own name.
pub(super) fn also_means(value: &str) -> &'static [&'static str] {
    match &*value.replace([' ', '-', '_'], "") {
        "macos" | "mac" | "macosx" | "osx" => &["darwin"],
        "win" | "win32" | "win64" => &["windows"],
        "posix" | "unix" => &["linux", "darwin", "freebsd"],
        _ => &[],
    }
}

/// The platform to suggest for a distribution. It would not do in its place: it has more nodes.
pub(super) fn family(value: &str) -> &str {
    match value {
        "ubuntu" | "debian" | "centos" | "rhel" | "redhat" | "fedora" | "rocky" | "almalinux"
        | "amzn" | "suse" | "sles" | "arch" | "alpine" => "linux",
        other => other,
    }
}
