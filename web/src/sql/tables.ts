/** The osquery tables that the editor offers. An agent has many more, and not each has all these. */
export const TABLES = `
  apps arp_cache authorized_keys block_devices certificates chrome_extensions crontab deb_packages
  disk_encryption dns_resolvers docker_containers docker_images drivers etc_hosts file
  firefox_addons groups hash homebrew_packages interface_addresses interface_details iptables
  kernel_info kernel_modules last launchd listening_ports logged_in_users mounts npm_packages
  os_version osquery_flags osquery_info osquery_schedule patches plist process_envs
  process_open_files process_open_sockets processes programs python_packages registry routes
  rpm_packages scheduled_tasks services shell_history ssh_configs startup_items sudoers suid_bin
  system_info systemd_units time uptime usb_devices user_groups users windows_eventlog yara`
  .trim()
  .split(/\s+/);
