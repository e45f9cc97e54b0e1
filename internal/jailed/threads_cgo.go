package jailed

/*
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

static long call[3];
static atomic_long answered, failure;

static void make_call(int signal) {
	int before = errno;
	if (syscall(call[0], call[1], call[2], 0, 0, 0) < 0) failure = errno;
	answered = syscall(SYS_gettid);
	errno = before;
}

static void *own_id(void *unused) { return (void *)syscall(SYS_gettid); }

// ask returns when a thread has made the call, or does not exist.
static int ask(long thread) {
	answered = 0;
	int gone = syscall(SYS_tgkill, 1, thread, SIGSTKFLT);
	for (int naps = 0; !gone && answered != thread; naps++) {
		if (naps == 300000) return ETIMEDOUT;
		usleep(100);
		gone = syscall(SYS_tgkill, 1, thread, 0);
	}
	return gone && errno != ESRCH ? errno : failure;
}

static int ask_all(void) {
	for (long next = 1;;) {
		pthread_t probe;
		void *newest;
		int err = pthread_create(&probe, NULL, own_id, NULL);
		if (err || (err = pthread_join(probe, &newest))) return err;
		if (next == (long)newest) return 0; // no thread was made during the last pass
		for (; next < (long)newest; next++) {
			if ((err = ask(next))) return err;
		}
		next++;
	}
}

static int on_every_thread(long number, long a, long b) {
	struct sigaction ours = {.sa_handler = make_call, .sa_flags = SA_ONSTACK | SA_RESTART}, theirs;
	sigfillset(&ours.sa_mask);
	call[0] = number, call[1] = a, call[2] = b, failure = 0;
	if (sigaction(SIGSTKFLT, &ours, &theirs) < 0) return errno;
	int err = ask_all();
	sigaction(SIGSTKFLT, &theirs, NULL);
	return err;
}
*/
import "C"

import "syscall"

// OnEveryThread makes a system call that would otherwise change only the thread that calls it.
//
// Go's own way refuses to work with cgo, and libraries list the threads in /proc, which a
// jail does not have. But a jail is process 1 of a new namespace, so its threads have the
// lowest ids, each above that of the thread that made it. They are signalled in that order.
func OnEveryThread(number, a, b uintptr) error {
	if errno := C.on_every_thread(C.long(number), C.long(a), C.long(b)); errno != 0 {
		return syscall.Errno(errno)
	}
	return nil
}
