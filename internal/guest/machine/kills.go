package machine

import (
	"errors"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// killLog reports the processes that the kernel kills for memory, from its log.
type killLog struct {
	log      *os.File
	reading  sync.WaitGroup
	initDied bool // set before reading is done
}

func watchKills(initPID int, observe func(wall.Observation)) (*killLog, error) {
	log, err := os.OpenFile("/dev/kmsg", os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if _, err := log.Seek(0, io.SeekEnd); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	k := &killLog{log: log}
	k.reading.Go(func() {
		for record := make([]byte, 8192); ; {
			n, err := log.Read(record)
			if err != nil && !errors.Is(err, unix.EPIPE) { // which says that older records were overwritten
				return
			}
			if kill, ok := parseKill(string(record[:n])); ok && kill.PID == initPID {
				k.initDied = true
			} else if ok {
				kill.PID = idInside(kill.PID)
				observe(kill)
			}
		}
	})
	return k, nil
}

// finish reads the rest of the log, and reports whether the guest init was killed.
func (k *killLog) finish() bool {
	var rest time.Duration
	if ranOutOfMemory() {
		rest = 200 * time.Millisecond
	}
	if k.log.SetReadDeadline(time.Now().Add(rest)) != nil {
		return false
	}
	k.reading.Wait()
	return k.initDied
}

// killRecord is what __oom_kill_process logs.
var killRecord = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[^;]*;[\w ]+: Killed process (\d{1,7}) \((.*)\) total-vm:\d+kB, ` +
		`anon-rss:(\d{1,9})kB, file-rss:\d+kB, shmem-rss:(\d{1,9})kB`)
})

func parseKill(record string) (wall.Observation, bool) {
	if !strings.Contains(record, "Killed process") {
		return wall.Observation{}, false
	}
	parts := killRecord().FindStringSubmatch(record)
	if parts == nil {
		return wall.Observation{}, false
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(parts[i])
		return n
	}
	return wall.Observation{Action: wall.OutOfMemory, PID: number(1), Path: parts[2], KiB: number(3) + number(4)}, true
}

// idInside gives a process's id in the container, or zero if it has been waited for already.
func idInside(pid int) int {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, ids, _ := strings.Cut(string(status), "\nNSpid:")
	ids, _, _ = strings.Cut(ids, "\n")
	id, _ := strconv.Atoi(ids[strings.LastIndexByte(ids, '\t')+1:])
	return id
}
