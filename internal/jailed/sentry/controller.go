package sentry

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/usage"
	"gvisor.dev/gvisor/pkg/unet"
	"gvisor.dev/gvisor/pkg/urpc"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/boot/sentryapi"
	"gvisor.dev/gvisor/runsc/config"

	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// controller drives gVisor from within its own process. The supervisor then never
// parses anything but single bytes from it.
type controller struct {
	client  *urpc.Client // for the start alone
	loader  *boot.Loader
	watcher *watcher
	shares  *shareType
	// filtered is set once the kernel's own system-call filter is on.
	filtered atomic.Bool
}

// newController leaves a listening socket for gVisor at controllerFD, and returns its one client.
func newController() (*controller, error) {
	const address = "\x00controller" // in the jail's own network namespace
	server, err := unet.BindAndListen(address, false)
	if err != nil {
		return nil, fmt.Errorf("making gVisor's control socket: %w", err)
	}
	socket, err := unet.Connect(address, false)
	if err != nil {
		return nil, fmt.Errorf("connecting to gVisor's control socket: %w", err)
	}
	fd, err := server.Release()
	if err == nil {
		err = renumber(fd, controllerFD)
	}
	return &controller{client: urpc.NewClient(socket)}, err
}

// serve starts the kernel, then follows the supervisor's orders until it is gone.
func (c *controller) serve(jail *jailed.Jail, s *setup.Kernel) error {
	packets := os.NewFile(uintptr(jail.FD(s.Packets)), "link")
	if err := c.client.Call(sentryapi.ContMgrSetNetworkArgs, network(packets), nil); err != nil {
		return err
	}
	packets.Close()
	var err error
	if s.Memory != 0 {
		err = c.restore(jail.FD(s.Memory))
	} else {
		err = c.start(jail, s)
	}
	if err != nil {
		return err
	}
	if !c.filtered.Load() {
		return errors.New("it started without its system-call filter")
	}
	k, err := kernelOf(c.loader)
	if err == nil {
		err = c.watcher.memory.start(k)
	}
	if err != nil {
		return err
	}
	for answer := setup.Done; ; {
		if _, err := jail.Socket().Write([]byte{answer}); err != nil {
			return err
		}
		order, files, err := recv(int(jail.Socket().Fd()))
		if err != nil {
			return err
		}
		if answer = setup.Done; c.carryOut(order, files, jail, s) != nil {
			answer = setup.Failed
		}
		for _, f := range files {
			f.Close()
		}
	}
}

func (c *controller) start(jail *jailed.Jail, s *setup.Kernel) error {
	k, err := kernelOf(c.loader)
	if err != nil {
		return err
	}
	if err := calibrateClocks(k); err != nil {
		return err
	}
	undoOwners, err := showOwners(k, s, c.shares)
	if err != nil {
		return err
	}
	undo, err := shareScratch(k, s)
	if err == nil {
		err = c.client.Call(sentryapi.ContMgrRootContainerStart, new(containerID), nil)
	}
	if err != nil {
		return err
	}
	if err := errors.Join(undo(), undoOwners(), uncoverTmp(k, s)); err != nil {
		return err
	}
	return mountVolumes(c.loader, jail, s)
}

// recv receives an order and its descriptors, by the calls that the filter allows.
func recv(socket int) (order byte, files []*os.File, err error) {
	word, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4*savePipes))
	var n, rightsLen int
	for err = unix.EAGAIN; errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR); {
		if _, err = unix.Poll([]unix.PollFd{{Fd: int32(socket), Events: unix.POLLIN}}, -1); err == nil {
			n, rightsLen, _, _, err = unix.Recvmsg(socket, word, rights, unix.MSG_DONTWAIT|unix.MSG_TRUNC)
		}
	}
	if err != nil {
		return 0, nil, err
	} else if n == 0 {
		return 0, nil, io.EOF
	}
	messages, err := unix.ParseSocketControlMessage(rights[:rightsLen])
	if len(messages) == 0 {
		return word[0], nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	for _, fd := range fds {
		files = append(files, os.NewFile(uintptr(fd), "passed"))
	}
	return word[0], files, err
}

func (c *controller) carryOut(order byte, files []*os.File, jail *jailed.Jail, s *setup.Kernel) error {
	c.watcher.memory.acting.Lock()
	defer c.watcher.memory.acting.Unlock()
	k, err := kernelOf(c.loader)
	switch {
	case err != nil:
	case order == setup.Pause:
		k.Pause()
	case order == setup.Unpause:
		k.Unpause()
	case order == setup.SaveRoot && s.RootTar != 0:
		tar := os.NewFile(uintptr(jail.FD(s.RootTar)), "root")
		s.RootTar = 0
		err = saveRoot(k, tar)
	case order == setup.Save && s.Spare != 0:
		err = c.save(k, files, s.OneStream)
	case order == setup.FlushFiles, order == setup.HoldFiles, order == setup.ReleaseFiles:
		c.shares.carryOut(k.SupervisorContext(), order)
	case order == setup.RaiseMemory && len(files) == 1:
		var limit int64
		if err = binary.Read(files[0], binary.BigEndian, &limit); err == nil {
			c.watcher.memory.setLimit(limit)
			usage.MinimumTotalMemoryBytes, usage.MaximumTotalMemoryBytes = uint64(limit), uint64(limit) // for /proc/meminfo
		}
	default:
		err = fmt.Errorf("no order %d", order)
	}
	return err
}

// network describes loopback and the one link, which carries bare IP packets.
func network(packets *os.File) *sentryapi.CreateLinksAndRoutesArgs {
	const name = "eth0"
	subnet := net.IPNet{IP: netplan.Subnet.Addr().AsSlice(), Mask: net.CIDRMask(netplan.Subnet.Bits(), 32)}
	everywhere := net.IPNet{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)}
	return &sentryapi.CreateLinksAndRoutesArgs{
		FilePayload:   urpc.FilePayload{Files: []*os.File{packets}},
		LoopbackLinks: []sentryapi.LoopbackLink{sentryapi.DefaultLoopbackLink},
		FDBasedLinks: []sentryapi.FDBasedLink{{
			Name: name, MTU: netplan.MTU, IsProxy: true, NumChannels: 1, ProcessorsPerChannel: 1, QDisc: config.QDiscNone,
			TXChecksumOffload: true, RXChecksumOffload: true,
			Addresses: []sentryapi.IPWithPrefix{{Address: netplan.Sandbox.AsSlice(), PrefixLen: netplan.Subnet.Bits()}},
			Routes:    []sentryapi.Route{{Destination: subnet}},
		}},
		Defaultv4Gateway: sentryapi.DefaultRoute{Name: name, Route: sentryapi.Route{Destination: everywhere, Gateway: netplan.Gateway.AsSlice()}},
	}
}
