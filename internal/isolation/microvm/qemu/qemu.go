// Package qemu is all that Glassroom knows of QEMU: where it is, and the command
// line for a machine. It runs on the host.
package qemu

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

const name = "qemu-system-x86_64"

// Program is an installed QEMU.
type Program struct {
	Path string
	// Needs are the host's folders and files from which it loads libraries and firmware. Some may not exist.
	Needs []string
}

// Find looks along a PATH last, as that may lead into a project, whose own program would be no wall.
func Find(search string) (Program, error) {
	if runtime.GOARCH != "amd64" {
		return Program{}, errors.New("QEMU's microvm machine is for x86-64 hosts only; use `isolation: gvisor`")
	}
	for _, folder := range append([]string{"/usr/local/bin", "/usr/bin"}, filepath.SplitList(search)...) {
		path, err := filepath.EvalSymlinks(filepath.Join(folder, name))
		if err != nil || !filepath.IsAbs(path) {
			continue
		}
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
			continue
		}
		prefix := filepath.Dir(filepath.Dir(path))
		return Program{Path: path, Needs: []string{
			"/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store", prefix + "/lib", prefix + "/share/qemu", path,
		}}, nil
	}
	return Program{}, errors.New("there is no " + name + "; install it (Debian and Ubuntu: qemu-system-x86; Fedora: qemu-system-x86-core)")
}

// QEMU's descriptors. Standard output is the machine's console.
const (
	// FilesFD is a vhost-user socket to a virtio-fs server.
	FilesFD = iota + 3
	// PacketsFD is a datagram socket that carries Ethernet frames.
	PacketsFD
	// FirstPortFD is the socket of port 1, and those of the other ports follow.
	FirstPortFD
)

// Machine is what to run.
type Machine struct {
	Kernel, Initramfs, Init string
	CPUs                    int
	MemoryMiB               int64
	// Emulate does without KVM. TimerKHz is then the rate of the host's time-stamp
	// counter, which the machine shares and cannot measure.
	Emulate  bool
	TimerKHz int64

	FilesTag string
	MAC      string
	MTU      int
	Ports    int
	// Disk says that a raw disk's file follows the ports' sockets.
	Disk bool
}

// Board is the arguments for the machine without its virtio devices. All that
// is left is timers, interrupt controllers and a console.
func (m *Machine) Board() []string {
	boot := []string{
		"rdinit=" + m.Init, "rootfstype=ramfs", "console=ttyS0", "loglevel=2", "panic=-1", "reboot=t",
		// Nothing here needs these, and each costs time or memory.
		"edd=off", "pci=off", "swiotlb=noforce", "cryptomgr.notests", "lsm=landlock,yama", "audit=0", "nowatchdog", "no_timer_check",
	}
	accelerator, processor, cpus := "kvm", "host,-vmx,-svm", m.CPUs
	if m.Emulate {
		// What x86-64-v2 asks for, and no more, as each feature slows the emulation.
		accelerator, processor = "tcg,tb-size=64", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt"
		// With more, QEMU 7.2 now and then hangs when the kernel patches its own code.
		cpus = 1
		boot = append(boot, "tsc=reliable", "tsc_early_khz="+strconv.FormatInt(m.TimerKHz, 10),
			// QEMU does not see the file system's server write to a page, and would keep the
			// code that it had translated from there. It does see the kernel clear the page.
			"init_on_alloc=1", "transparent_hugepage=madvise")
	}
	return []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-accel", accelerator, "-cpu", processor, "-smp", strconv.Itoa(cpus),
		// The file system's server reads and writes the machine's memory.
		"-object", fmt.Sprintf("memory-backend-memfd,id=ram,share=on,size=%dM", m.MemoryMiB), "-m", fmt.Sprintf("%dM", m.MemoryMiB),
		"-machine", "microvm,memory-backend=ram,pit=on,pic=on,rtc=on,ioapic2=off", "-serial", "stdio",
		"-kernel", m.Kernel, "-initrd", m.Initramfs, "-append", strings.Join(boot, " "),
	}
}

// Args are all of QEMU's arguments. Every back end is a descriptor that it is given.
func (m *Machine) Args() []string {
	args := append(m.Board(), "-global", "virtio-mmio.force-legacy=false",
		"-chardev", fmt.Sprintf("socket,id=files,fd=%d", FilesFD),
		"-device", "vhost-user-fs-device,chardev=files,queue-size=1024,tag="+m.FilesTag,
		"-netdev", fmt.Sprintf("socket,id=link,fd=%d", PacketsFD),
		"-device", fmt.Sprintf("virtio-net-device,netdev=link,ctrl_vq=off,ctrl_rx=off,ctrl_vlan=off,ctrl_mac_addr=off,guest_announce=off,mq=off,mac=%s,host_mtu=%d", m.MAC, m.MTU),
		"-device", fmt.Sprintf("virtio-serial-device,max_ports=%d", m.Ports+1))
	for port := 1; port <= m.Ports; port++ {
		args = append(args, "-chardev", fmt.Sprintf("socket,id=port%d,fd=%d", port, FirstPortFD+port-1),
			"-device", fmt.Sprintf("virtserialport,chardev=port%d,nr=%[1]d", port))
	}
	if m.Disk {
		args = append(args, "-add-fd", fmt.Sprintf("fd=%d,set=1", FirstPortFD+m.Ports),
			"-blockdev", "driver=file,node-name=disk,filename=/dev/fdset/1,locking=off,auto-read-only=off,cache.no-flush=on",
			"-device", "virtio-blk-device,drive=disk")
	}
	return args
}
