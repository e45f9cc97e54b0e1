package bootimage

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/vm"
)

// Init is the path of a machine's first program.
const Init = "/init"

// firstProgram loads the drivers, mounts the host's files, and becomes the
// helper that it finds there. With that in the initramfs, each machine would copy
// it whole, and keep it in memory.
func firstProgram(drivers []module) []byte {
	var s script
	// The steps, in order. Each is given the one that comes next.
	var steps []func(next uint64) uint64
	must := func(what string, number uint64, args ...uint64) {
		steps = append(steps, func(next uint64) uint64 { return s.call(next, s.fail(what), number, args...) })
	}
	mount := func(source, target, kind string, flags uint64) {
		steps = append(steps, func(next uint64) uint64 { return s.call(next, next, sysMkdir, s.text(target), 0o755) })
		must("the kernel cannot mount "+source+" at "+target, sysMount, s.text(source), s.text(target), s.text(kind), flags)
	}

	// No jail can change its root away from the kernel's first mount, so a copy takes its place.
	const stuck = "the kernel's first root cannot be left"
	mount("/", "/copy", "", unix.MS_BIND)
	must(stuck, sysChdir, s.text("/copy"))
	must(stuck, sysMount, s.text("."), s.text("/"), 0, unix.MS_MOVE)
	must(stuck, sysChroot, s.text("."))
	for _, m := range [][2]string{{"proc", "/proc"}, {"sysfs", "/sys"}, {"devtmpfs", "/dev"}, {"cgroup2", vm.Cgroups}} {
		mount(m[0], m[1], m[0], unix.MS_NOSUID|unix.MS_NOEXEC)
	}
	for _, driver := range drivers {
		code, options := s.bytes(driver.code), s.text("")
		steps = append(steps, func(next uint64) uint64 {
			// A signature takes long to check, and vouches for no more than the kernel's
			// own file does. It is shown only to a kernel that insists.
			signed := s.call(next, s.fail("the kernel refuses its module "+driver.name), sysInitModule, code, uint64(len(driver.code)), options)
			return s.call(next, signed, sysInitModule, code, uint64(unsignedSize(driver.code)), options)
		})
	}
	mount(vm.FilesTag, vm.Shared, "virtiofs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME)
	argv := s.bytes(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, s.text(vm.Program)), 0))
	must("Glassroom cannot start in the machine",
		sysExecve, s.text(vm.Program), argv, argv+8)

	next := s.exit(1)
	for _, step := range slices.Backward(steps) {
		next = step(next)
	}
	return s.program(next)
}

// unsignedSize is a module's length without the signature that may be appended to it.
func unsignedSize(code []byte) int {
	const description = 12 // which ends in the signature's length
	rest, signed := bytes.CutSuffix(code, []byte("~Module signature appended~\n"))
	if !signed || len(rest) < description {
		return len(code)
	}
	return max(len(rest)-description-int(binary.BigEndian.Uint32(rest[len(rest)-4:])), 0)
}
