//! The flags of osquery 5.23, and which of them `options` can set.

use strsim::osa_distance;

use super::values::{Kind, letters};

/// What an option takes. `None` for one that an older or a newer agent may know.
pub(super) fn kind_of(name: &str) -> Result<Option<Kind>, String> {
    if COMMAND_LINE_ONLY.split_whitespace().any(|flag| flag == name) {
        // osquery's example config long had these, and so most people's do.
        return Ok(Some(Kind::CommandLine(match name {
            "config_plugin" => &["filesystem", "tls"],
            "logger_plugin" => &["filesystem"],
            "database_path" => &["/var/osquery/osquery.db"],
            "pidfile" => &["/var/osquery/osquery.pidfile", "/var/osquery/osqueryd.pidfile"],
            _ => &[],
        })));
    }
    if name.starts_with("custom_") {
        return Ok(Some(Kind::Custom));
    }
    if let Some((_, kind)) = settable().find(|(flag, _)| *flag == name) {
        return Ok(Some(kind));
    }
    let name = letters(name);
    let most_slips = if name.len() < 12 { 1 } else { 2 };
    match names().map(|flag| (osa_distance(&name, &letters(flag)), flag)).min() {
        Some((slips, flag)) if slips <= most_slips => {
            Err(format!("osquery would not know this option: it is spelt `{flag}`"))
        }
        _ => Ok(None),
    }
}

pub(super) fn is_known(name: &str) -> bool {
    names().any(|flag| flag == name)
}

fn names() -> impl Iterator<Item = &'static str> {
    settable().map(|(name, _)| name).chain(COMMAND_LINE_ONLY.split_whitespace())
}

fn settable() -> impl Iterator<Item = (&'static str, Kind)> {
    let groups = [
        ("distributed_tls_read_endpoint", Kind::Endpoint("read")),
        ("distributed_tls_write_endpoint", Kind::Endpoint("write")),
        ("logger_tls_endpoint", Kind::Endpoint("log")),
        ("distributed_plugin", Kind::Fixed("tls")),
        ("tls_enroll_override", Kind::Fixed("enroll_secret")),
        ("tls_node_api", Kind::Fixed("false")),
        ("disable_distributed", Kind::StopsQueries),
        (SWITCHES, Kind::Flag),
        (COUNTS, Kind::Count),
        (INTEGERS, Kind::Integer),
        (SETTINGS, Kind::Setting),
    ];
    groups.into_iter().flat_map(|(names, kind)| names.split_whitespace().map(move |it| (it, kind)))
}

const COMMAND_LINE_ONLY: &str = "\
    alarm_timeout aws_enforce_fips carver_block_size carver_compression carver_continue_endpoint
    carver_disable_function carver_expiry carver_start_endpoint config_accelerated_refresh
    config_check config_dump config_enable_backup config_path config_plugin config_refresh
    config_tls_endpoint config_tls_max_attempts daemonize database_dump database_path
    disable_carver disable_enrollment disable_extensions disable_reenrollment disable_tables
    disable_watchdog enable_extensions_watchdog enable_tables enable_watchdog_debug
    enroll_always enroll_secret_env enroll_secret_path enroll_tls_endpoint
    experiments_linuxevents_circular_buffer_size experiments_linuxevents_perf_output_size
    extensions_autoload extensions_interval extensions_require extensions_socket
    extensions_timeout flagfile force install keep_container_worker_open logger_mode
    logger_plugin logger_stderr logtostderr pidfile proxy_hostname stderrthreshold
    tls_accept_gzip tls_client_cert tls_client_key tls_enroll_max_attempts
    tls_enroll_max_interval tls_hostname tls_server_certs tls_session_reuse tls_session_timeout
    uninstall watchdog_delay watchdog_forced_shutdown_delay watchdog_latency_limit
    watchdog_level watchdog_memory_limit watchdog_utilization_limit";

const SWITCHES: &str = "\
    allow_handle_threads allow_unsafe audit_allow_accept_socket_events
    audit_allow_apparmor_events audit_allow_config audit_allow_failed_socket_events
    audit_allow_fim_events audit_allow_fork_process_events audit_allow_kill_process_events
    audit_allow_null_accept_socket_events audit_allow_process_events audit_allow_seccomp_events
    audit_allow_selinux_events audit_allow_sockets audit_allow_unix audit_allow_user_events
    audit_debug audit_fim_debug audit_fim_show_accesses audit_force_reconfigure
    audit_force_unconfigure audit_persist audit_show_partial_fim_events
    audit_show_untracked_res_warnings aws_debug aws_disable_imdsv1_fallback aws_enable_proxy
    aws_kinesis_disable_log_status aws_kinesis_random_partition_key decorations_top_level
    disable_audit disable_caching disable_database disable_decorators
    disable_endpointsecurity disable_endpointsecurity_fim disable_events disable_hash_cache
    disable_logging disable_memory distributed_loginfo enable_bpf_events
    enable_dns_lookup_events enable_file_events enable_foreign enable_keyboard_events
    enable_mouse_events enable_ntfs_event_publisher enable_numeric_monitoring
    enable_powershell_events_subscriber enable_process_etw_events enable_syslog
    enable_windows_events_publisher enable_windows_events_subscriber enable_yara_string
    ephemeral es_fim_enable_open_events events_enforce_denylist events_optimize
    extensions_default_index ignore_registry_exceptions ignore_table_exceptions
    keychain_access_cache log_numerics_as_numbers logger_event_type logger_numerics
    logger_rotate logger_snapshot_event_type logger_status_sync logger_syslog_prepend_cee
    logger_tls_compress ntfs_event_publisher_debug schedule_lognames schedule_reload_sql
    thrift_verbose tls_allow_unsafe tls_disable_status_log tls_dump tls_secret_always
    usn_journal_reader_debug utc verbose yara_malloc_trim yara_sigurl_authenticate";

const COUNTS: &str = "\
    aws_firehose_period aws_imdsv2_request_attempts aws_imdsv2_request_interval
    aws_kinesis_period aws_proxy_port aws_sts_timeout bpf_buffer_storage_size
    bpf_perf_event_array_exp bpf_state_tracker_reset_time buffered_log_max
    config_tls_accelerated_refresh config_tls_refresh distributed_denylist_duration
    distributed_interval distributed_tls_max_attempts etw_kernel_trace_buffer_size
    etw_kernel_trace_flush_timer etw_kernel_trace_maximum_buffers
    etw_kernel_trace_minimum_buffers etw_userspace_trace_buffer_size
    etw_userspace_trace_flush_timer etw_userspace_trace_maximum_buffers
    etw_userspace_trace_minimum_buffers events_expiry events_max groups_service_delay
    groups_service_interval hash_cache_max hash_delay keychain_access_interval
    logger_rotate_max_files logger_rotate_size logger_tls_backoff_max logger_tls_max
    logger_tls_max_lines logger_tls_max_linesize logger_tls_period malloc_trim_threshold
    numeric_monitoring_pre_aggregation_time pack_refresh_interval read_max regex_max_size
    schedule_default_interval schedule_epoch schedule_max_drift schedule_reload
    schedule_splay_percent schedule_timeout syslog_events_expiry syslog_events_max
    syslog_rate_limit table_delay thrift_timeout users_service_delay users_service_interval
    watchdog_max_delay yara_delay";

const INTEGERS: &str = "\
    audit_backlog_limit audit_backlog_wait_time dns_resolver_refresh_interval logger_min_status
    logger_min_stderr logger_syslog_facility profile_delay rocksdb_background_flushes
    rocksdb_buffer_blocks rocksdb_merge_number rocksdb_write_buffer thrift_string_size_limit
    worker_threads";

const SETTINGS: &str = "\
    augeas_lenses aws_access_key_id aws_firehose_endpoint aws_firehose_region
    aws_firehose_stream aws_kinesis_endpoint aws_kinesis_region aws_kinesis_stream
    aws_profile_name aws_proxy_host aws_proxy_password aws_proxy_scheme aws_proxy_username
    aws_region aws_secret_access_key aws_session_token aws_sts_arn_role aws_sts_region
    aws_sts_session_name db_path docker_socket es_fim_mute_path_literal es_fim_mute_path_prefix
    experiment_list hardware_disabled_types host_identifier logger_kafka_acks
    logger_kafka_brokers logger_kafka_compression logger_kafka_topic logger_path lxd_socket
    nullvalue numeric_monitoring_filesystem_path numeric_monitoring_plugins osquery_log_dir
    pack_delimiter specified_identifier syslog_pipe_path windows_event_channels";
