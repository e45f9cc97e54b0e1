package syscalls

import "strings"

// Allowed lists the calls that a workload may make on the host's kernel with
// any arguments. Names of both architectures are here. Absent on purpose:
// mounts, namespaces, modules, keyrings, BPF, perf, userfaultfd, io_uring,
// file handles, fanotify, quotas, swap, and setting the clock.
func Allowed() []string {
	return strings.Fields(strings.Join([]string{
		// Descriptors and their data.
		`read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek sendfile splice tee vmsplice
		 copy_file_range close close_range dup dup2 dup3 fcntl flock pipe pipe2 fsync fdatasync sync syncfs
		 sync_file_range fallocate ftruncate fadvise64 readahead cachestat memfd_create`,
		// Names and attributes of files.
		`open openat creat truncate stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2
		 getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir mknod mknodat link linkat symlink symlinkat
		 readlink readlinkat unlink unlinkat rename renameat renameat2 chmod fchmod fchmodat fchmodat2 chown fchown
		 lchown fchownat umask utime utimes utimensat futimesat getxattr lgetxattr fgetxattr getxattrat setxattr
		 lsetxattr fsetxattr setxattrat listxattr llistxattr flistxattr listxattrat removexattr lremovexattr
		 fremovexattr removexattrat inotify_init inotify_init1 inotify_add_watch inotify_rm_watch`,
		// Waiting.
		`poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd
		 eventfd2 futex futex_waitv futex_wait futex_wake futex_requeue get_robust_list set_robust_list io_setup
		 io_destroy io_submit io_cancel io_getevents io_pgetevents restart_syscall`,
		// Memory.
		`brk mmap munmap mremap mprotect madvise mincore msync mlock mlock2 munlock mlockall munlockall mseal
		 membarrier remap_file_pages pkey_alloc pkey_free pkey_mprotect map_shadow_stack get_mempolicy set_mempolicy mbind`,
		// Processes. Tracing reaches no further than the sandbox's own.
		`fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid getpgid getpgrp getsid setpgid
		 setsid set_tid_address rseq arch_prctl prctl getrlimit setrlimit prlimit64 getrusage getpriority setpriority
		 ioprio_get ioprio_set getcpu sched_yield sched_getaffinity sched_setaffinity sched_getattr sched_setattr
		 sched_getparam sched_setparam sched_getscheduler sched_setscheduler sched_get_priority_max
		 sched_get_priority_min sched_rr_get_interval pidfd_open ptrace process_vm_readv process_vm_writev`,
		// Identity. With one id mapped and no capabilities, these can change nothing.
		`getuid geteuid getgid getegid getgroups getresuid getresgid setuid setgid setreuid setregid setresuid setresgid
		 setfsuid setfsgid setgroups capget capset`,
		// A workload's own walls.
		`seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self`,
		// Signals and time.
		`kill tkill tgkill pidfd_send_signal rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend
		 rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack signalfd signalfd4 pause alarm getitimer
		 setitimer nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times timer_create
		 timer_delete timer_gettime timer_settime timer_getoverrun timerfd_create timerfd_gettime timerfd_settime`,
		// Sockets that exist already.
		`bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt sendto recvfrom
		 sendmsg recvmsg sendmmsg recvmmsg`,
		// IPC, in the sandbox's own namespace.
		`shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink
		 mq_timedsend mq_timedreceive mq_notify mq_getsetattr`,
		// The machine.
		`uname sysinfo getrandom`,
	}, " "))
}

// Conditional lists the calls that are allowed only with some arguments.
func Conditional() []string {
	return []string{"clone", "unshare", "socket", "socketpair", "ioctl", "personality"}
}
