profile test-jail flags=(attach_disconnected,mediate_deleted) {
  capability,
  file,
  mount,
  umount,
  pivot_root,
  network,
  unix,
  signal,
  ptrace,
  deny /**/forbidden r,
}
