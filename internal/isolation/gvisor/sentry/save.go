package sentry

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/control"
	"gvisor.dev/gvisor/pkg/sentry/control/controlapi"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/state/statefile"
	"gvisor.dev/gvisor/pkg/urpc"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/boot/sentryapi"

	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
)

const (
	// initFD names the guest init's executable in a saved state. No process has it open.
	initFD = 1 << 20
	// socketBase is where the guest init's sockets are kept in this process.
	// gVisor saves a host socket by its number, which must be the same in a restore.
	socketBase = 640
)

// allowSaving passes what a sandbox needs to be saved, and what it starts from.
func allowSaving(args *boot.Args, cell *jail.Cell, s *Settings) error {
	args.PassFDs = nil
	for inside, socket := range map[int]jail.FD{guest.ControlFD: s.Control, guest.SpareFD: s.Spare} {
		number, err := unix.FcntlInt(uintptr(cell.FD(socket)), unix.F_DUPFD_CLOEXEC, socketBase+inside)
		if err != nil {
			return fmt.Errorf("moving the guest init's socket: %w", err)
		} else if number != socketBase+inside {
			return errors.New("the sandbox has too many shared folders for a snapshot")
		}
		unix.Close(cell.FD(socket))
		args.PassFDs = append(args.PassFDs, sentryapi.FDMapping{Host: number, Guest: inside})
	}
	args.Spec.Process.Env = append(args.Spec.Process.Env, guest.SpareVariable+"=1")
	if s.Files != 0 {
		args.RootfsUpperTarFD = cell.FD(s.Files)
	}
	if s.Memory != 0 {
		args.PassFDs = append(args.PassFDs, sentryapi.FDMapping{Host: args.ExecFD, Guest: initFD})
		args.ExecFD = -1
	}
	return nil
}

// restore loads a saved state and starts its tasks. They look up the system call
// table as they are loaded, so they get the one that watch has changed.
func (c *controller) restore(memory *os.File) error {
	defer memory.Close()
	m, err := managerOf(c.loader)
	if err != nil {
		return err
	}
	return m.Restore(&sentryapi.RestoreOpts{FilePayload: payload(memory)}, &sentryapi.RestoreReply{})
}

// save writes to the first two pipes, and to the third why it could not.
func (c *controller) save(k *kernel.Kernel, pipes []*os.File) (err error) {
	if len(pipes) != 3 {
		return errors.New("no pipes to save to")
	}
	files, memory, why := pipes[0], pipes[1], pipes[2]
	defer func() {
		if err != nil {
			fmt.Fprint(why, err)
		}
	}()
	m, err := managerOf(c.loader)
	if err != nil {
		return err
	}
	k.Pause()
	defer k.Unpause()
	// The next run's watcher would take every path at its word.
	if c.watcher.remounted.Load() {
		return errors.New("the workload has changed the sandbox's mounts")
	}
	if err := keepExecutable(k); err != nil {
		return err
	}
	if err := saveRoot(k, files); err != nil {
		return err
	}
	return m.Checkpoint(&controlapi.SaveOpts{
		FilePayload: payload(memory), Resume: true, Metadata: statefile.CompressionLevelNone.ToMetadata(),
	}, nil)
}

func saveRoot(k *kernel.Kernel, tar *os.File) error {
	defer tar.Close()
	return (&control.Fs{Kernel: k}).TarRootfsUpperLayer(&controlapi.TarRootfsUpperLayerOpts{ContainerID: containerID, FilePayload: payload(tar)}, nil)
}

func payload(f *os.File) urpc.FilePayload { return urpc.FilePayload{Files: []*os.File{f}} }
