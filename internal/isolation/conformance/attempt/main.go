// Command attempt tries one thing inside a test's sandbox, and prints "ok" or
// the name of the error.
package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func main() {
	err := attempts[os.Args[1]](os.Args[2:])
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		fmt.Println(unix.ErrnoName(errno))
	} else if err != nil {
		fmt.Println(err)
	} else {
		fmt.Println("ok")
	}
}

func errorOf[T any](_ T, err error) error { return err }

func raw(number uintptr, a, b, c uintptr) error {
	if _, _, errno := unix.Syscall(number, a, b, c); errno != 0 {
		return errno
	}
	return nil
}

var attempts = map[string]func(args []string) error{
	"read":  func(a []string) error { return errorOf(os.ReadFile(a[0])) },
	"write": func(a []string) error { return os.WriteFile(a[0], []byte("written"), 0o644) },
	"chmod": func(a []string) error { return os.Chmod(a[0], 0o777) },
	"fifo":  func(a []string) error { return errorOf(unix.Open(a[0], unix.O_WRONLY|unix.O_NONBLOCK, 0)) },
	"dial":  func(a []string) error { return errorOf(net.DialTimeout(a[0], a[1], 10*time.Second)) },
	"sendto": func(a []string) error {
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		if err != nil {
			return err
		}
		return unix.Sendto(fd, []byte("sent"), 0, &unix.SockaddrUnix{Name: a[0]})
	},
	"listen-and-dial": func(a []string) error {
		listener, err := net.Listen(a[0], a[1])
		if err != nil {
			return err
		}
		defer listener.Close()
		return errorOf(net.Dial(a[0], listener.Addr().String()))
	},
	"echo-server": func(a []string) error {
		listener, err := net.Listen("tcp", a[0])
		if err != nil {
			return err
		}
		fmt.Println("listening")
		for {
			conn, err := listener.Accept()
			if err != nil {
				return err
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn) // the test judges what came back
			}()
		}
	},
	"fetch": func(a []string) error {
		conn, err := net.Dial("tcp", a[0])
		if err != nil {
			return err
		}
		return errorOf(io.Copy(os.Stdout, conn))
	},
	"uname":      func([]string) error { return unix.Uname(&unix.Utsname{}) },
	"mount":      func([]string) error { return unix.Mount("", "/", "", unix.MS_REMOUNT|unix.MS_BIND, "") },
	"setuid":     func([]string) error { return raw(unix.SYS_SETUID, 0, 0, 0) },
	"vsock":      func([]string) error { return errorOf(unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)) },
	"packet":     func([]string) error { return errorOf(unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)) },
	"io_uring":   func([]string) error { return raw(unix.SYS_IO_URING_SETUP, 1, 0, 0) },
	"trace-init": func([]string) error { return unix.PtraceAttach(1) },
	"type":       func([]string) error { return unix.IoctlSetPointerInt(0, unix.TIOCSTI, 'x') },
	"shmget": func(a []string) error {
		key, _ := strconv.Atoi(a[0])
		return errorOf(unix.SysvShmGet(key, 4096, 0o600))
	},
	"set-id": func(a []string) error {
		return errorOf(unix.Open(a[0], unix.O_CREAT|unix.O_WRONLY, unix.S_ISUID|0o755))
	},
	"exec": func(a []string) error { return unix.Exec(a[0], a, nil) },
	"exec-copy": func(a []string) error {
		program, err := os.ReadFile(a[0])
		if err == nil {
			err = os.WriteFile(a[1], program, 0o755)
		}
		if err != nil {
			return err
		}
		return unix.Exec(a[1], a[1:], nil)
	},
	"exec-fd": func(a []string) error {
		fd, err := unix.Open(a[0], unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		argv, err := syscall.SlicePtrFromStrings(a)
		if err != nil {
			return err
		}
		_, _, errno := unix.Syscall6(unix.SYS_EXECVEAT, uintptr(fd), uintptr(unsafe.Pointer(new(byte))), uintptr(unsafe.Pointer(&argv[0])), 0, unix.AT_EMPTY_PATH, 0)
		return errno
	},
	"exec-memfd": func(a []string) error {
		program, err := os.ReadFile(a[0])
		if err != nil {
			return err
		}
		fd, err := unix.MemfdCreate("program", 0)
		if err == nil {
			_, err = unix.Write(fd, program)
		}
		if err != nil {
			return err
		}
		return unix.Exec("/proc/self/fd/"+strconv.Itoa(fd), a, nil)
	},
	"map-and-wait": func(a []string) error {
		f, err := os.Create(a[0])
		if err == nil {
			err = f.Truncate(6)
		}
		if err != nil {
			return err
		}
		mapped, err := unix.Mmap(int(f.Fd()), 0, 6, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return err
		}
		copy(mapped, "mapped")
		fmt.Println("waiting")
		time.Sleep(time.Minute)
		return nil
	},
}
