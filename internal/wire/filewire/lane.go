package filewire

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
)

const (
	// MaxData is the most data that one request or reply carries.
	MaxData     = 1 << 20
	messageRoom = 256 << 10
	headerRoom  = 64
	laneSize    = MaxData + messageRoom + 4<<10
	lanes       = 4
)

// Whose turn it is in a lane.
const (
	clientsTurn uint32 = iota
	serversTurn
)

// Lane is shared memory in which the two sides take turns: a request, then its reply.
type Lane struct {
	turn *atomic.Uint32
	// cpu is where the client runs. The server moves there, because waking a thread
	// on an idle processor takes several times as long as a whole request.
	cpu     *atomic.Uint32
	message []byte
	// Data has MaxData bytes.
	Data []byte

	// dead says that it leads to no server.
	dead bool
	busy bool // of the client; Client.mu guards it
}

func mapLanes(memory int) (mapped [lanes]*Lane, err error) {
	all, err := unix.Mmap(memory, 0, lanes*laneSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return mapped, err
	}
	for i := range mapped {
		own := all[i*laneSize:][:laneSize]
		mapped[i] = &Lane{
			turn: (*atomic.Uint32)(unsafe.Pointer(&own[0])), cpu: (*atomic.Uint32)(unsafe.Pointer(&own[4])),
			message: own[headerRoom:][:messageRoom], Data: own[laneSize-MaxData:],
		}
	}
	return mapped, nil
}

// pass gives the turn to the other side.
func (l *Lane) pass(to uint32) {
	l.turn.Store(to)
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(l.turn)), linux.FUTEX_WAKE, 1)
}

const briefly = 10 * time.Millisecond

// awaitBriefly is kept from Go's scheduler, which would spend longer on the wait than the other side needs.
func (l *Lane) awaitBriefly(side uint32) (hasTurn bool) {
	most := unix.NsecToTimespec(int64(briefly))
	if now := l.turn.Load(); now != side {
		_, _, _ = unix.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(l.turn)), linux.FUTEX_WAIT,
			uintptr(now), uintptr(unsafe.Pointer(&most)), 0, 0)
	}
	return l.turn.Load() == side
}

// await waits for one side's turn.
func (l *Lane) await(side uint32) {
	for now := l.turn.Load(); now != side; now = l.turn.Load() {
		_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(l.turn)), linux.FUTEX_WAIT, uintptr(now), 0, 0, 0)
	}
}
