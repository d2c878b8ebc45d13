//! What Linux says of the machine and of a process.

use std::{fs, thread, time::Duration};

/// The processor and the memory.
pub fn description() -> String {
    let cores = thread::available_parallelism().expect("a number of cores");
    let memory = bytes("/proc/meminfo", "MemTotal") as f64 / f64::from(1 << 30);
    let processor = field("/proc/cpuinfo", "model name").unwrap_or_else(|| "unnamed".to_owned());
    format!("{cores} cores ({processor}), {memory:.0} GiB")
}

/// The memory that this process holds.
pub fn resident_bytes() -> u64 {
    bytes("/proc/self/status", "VmRSS")
}

/// The most memory that a process has held at once.
pub fn peak_resident_bytes(process: u32) -> u64 {
    bytes(&format!("/proc/{process}/status"), "VmHWM")
}

/// The processor time that a process has used, its own and the kernel's for it.
pub fn cpu_time(process: u32) -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let stat = read(&format!("/proc/{process}/stat"));
    let (_, after_name) = stat.rsplit_once(") ").expect("a process's name");
    let user_and_system = after_name.split(' ').skip(11).take(2);
    TICK * user_and_system.map(|ticks| ticks.parse::<u32>().expect("a count of ticks")).sum::<u32>()
}

fn bytes(file: &str, name: &str) -> u64 {
    let size = field(file, name).and_then(|size| size.strip_suffix(" kB")?.parse::<u64>().ok());
    size.expect("a size in kB") * 1024
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = read(file);
    let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().to_owned())
}

fn read(file: &str) -> String {
    fs::read_to_string(file).unwrap_or_else(|error| panic!("the benchmarks need {file}: {error}"))
}
