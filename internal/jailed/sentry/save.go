package sentry

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/control"
	"gvisor.dev/gvisor/pkg/sentry/control/controlapi"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/state"
	"gvisor.dev/gvisor/pkg/sentry/state/stateio"
	"gvisor.dev/gvisor/pkg/urpc"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/boot/sentryapi"

	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/kernelfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

const (
	// initFD names the guest init's executable in a saved state. No process has it open.
	initFD = 1 << 20
	// socketBase is where the guest init's sockets are kept in this process.
	// gVisor saves a host socket by its number, which must be the same in a restore.
	socketBase = 640
	// savePipes come with a Save: for the root's changes, the memory, and a report.
	savePipes = 1 + wall.MemoryParts + 1
)

// allowSaving passes what a sandbox needs to be saved, and what it starts from.
func allowSaving(args *boot.Args, jail *jailed.Jail, s *setup.Kernel) error {
	args.PassFDs = nil
	for inside, socket := range map[int]setup.FD{guest.ControlFD: s.Control, guest.SpareFD: s.Spare} {
		number, err := unix.FcntlInt(uintptr(jail.FD(socket)), unix.F_DUPFD_CLOEXEC, socketBase+inside)
		if err != nil {
			return fmt.Errorf("moving the guest init's socket: %w", err)
		} else if number != socketBase+inside {
			return errors.New("the sandbox has too many shared folders for a snapshot")
		}
		unix.Close(jail.FD(socket))
		args.PassFDs = append(args.PassFDs, sentryapi.FDMapping{Host: number, Guest: inside})
	}
	args.Spec.Process.Env = append(args.Spec.Process.Env, guest.SpareVariable+"=1")
	if s.Files != 0 {
		args.RootfsUpperTarFD = jail.FD(s.Files)
	}
	if s.Memory != 0 {
		args.PassFDs = append(args.PassFDs, sentryapi.FDMapping{Host: args.ExecFD, Guest: initFD})
		args.ExecFD = -1
	}
	return nil
}

// restore loads a saved state and starts its tasks. They look up the system call
// table as they are loaded, so they get the one that watch has changed.
func (c *controller) restore(lender int) error {
	_, files, err := recv(lender)
	unix.Close(lender)
	if err != nil {
		return fmt.Errorf("receiving the saved memory: %w", err)
	}
	for _, f := range files {
		defer f.Close()
	}
	r, err := restorerOf(c.loader)
	if err != nil {
		return err
	}
	// In the background: a task waits only for the pages that it touches.
	options := &sentryapi.RestoreOpts{FilePayload: payload(files...), HavePagesFile: true, Background: true}
	if len(files) == 1 {
		socket, err := serveStream(files[0])
		if err != nil {
			return fmt.Errorf("reading the saved memory: %w", err)
		}
		defer socket.Close()
		options = &sentryapi.RestoreOpts{FilePayload: payload(socket), UseCheckpointGofer: true}
	}
	return r.Restore(options, &sentryapi.RestoreReply{})
}

// save reports the mapped files as JSON, or else why it failed.
func (c *controller) save(k *kernel.Kernel, pipes []*os.File, oneStream bool) (err error) {
	if len(pipes) != savePipes {
		return errors.New("no pipes to save to")
	}
	files, structures, index, pages, report := pipes[0], pipes[1], pipes[2], pipes[3], pipes[4]
	defer func() {
		if err != nil {
			fmt.Fprint(report, err)
		}
	}()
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
	mapped := mappedFiles(k)
	defer kernelfs.FreezeVolumes(k.SupervisorContext(), k.VFS())()
	options := &state.SaveOpts{Destination: structures, Resume: true, AppMFExcludeCommittedZeroPages: true}
	if !oneStream {
		const writeBytes, writePages, queued = 256 << 10, 64, 128
		options.PagesMetadata = stateio.NewBufioWriteCloser(index)
		options.PagesFile = stateio.NewIOWriter(pages, writeBytes, writePages, queued)
	}
	defer options.Close()
	if err := saveState(c.loader, k, options); err != nil {
		return err
	}
	return json.NewEncoder(report).Encode(mapped)
}

func saveRoot(k *kernel.Kernel, tar *os.File) error {
	defer tar.Close()
	return (&control.Fs{Kernel: k}).TarRootfsUpperLayer(&controlapi.TarRootfsUpperLayerOpts{ContainerID: containerID, FilePayload: payload(tar)}, nil)
}

// restartOpen has an open that waits for a FIFO's other end begin again, as on Linux. gVisor fails it at every pause.
func restartOpen(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, after, err := next(t, number, args)
		if linuxerr.Equals(linuxerr.EINTR, err) {
			err = linuxerr.ERESTARTSYS
		}
		return result, after, err
	}
}

func payload(files ...*os.File) urpc.FilePayload { return urpc.FilePayload{Files: files} }
