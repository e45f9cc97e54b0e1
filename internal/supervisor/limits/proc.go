package limits

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// readText returns nothing for a file that cannot be read, as processes and
// cgroups vanish all the time.
func readText(path string) string {
	text, _ := readFile(path)
	return text
}

// readFile makes half the system calls of os.ReadFile, which a watchdog feels.
func readFile(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	var text strings.Builder
	var buf [4096]byte
	for {
		n, err := unix.Read(fd, buf[:])
		if n <= 0 {
			return text.String(), err
		}
		text.Write(buf[:n])
	}
}

// field returns the number on the line that starts with the word key, or zero.
func field(text, key string) int64 {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, key); ok && rest != "" && (rest[0] == ' ' || rest[0] == '\t') {
			digits, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, _ := strconv.ParseInt(digits, 10, 64)
			return n
		}
	}
	return 0
}

func names(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

// mount is a line of mountinfo.
type mount struct {
	device      uint64
	root, point string
	kind        string
	options     []string // of the file system
}

func readMounts(pid string) []mount { return parseMounts(readText("/proc/" + pid + "/mountinfo")) }

func parseMounts(text string) []mount {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	var mounts []mount
	for line := range strings.Lines(text) {
		left, right, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " - ")
		place, system := strings.Split(left, " "), strings.Split(right, " ")
		if len(place) < 5 || len(system) < 3 {
			continue
		}
		var major, minor uint32
		if _, err := fmt.Sscanf(place[2], "%d:%d", &major, &minor); err == nil {
			mounts = append(mounts, mount{unix.Mkdev(major, minor), unescape(place[3]), unescape(place[4]), system[0],
				strings.Split(system[2], ",")})
		}
	}
	return mounts
}

// process is one reading of /proc/PID/stat.
type process struct {
	pid, parent int
	state       byte
	threads     int
	born        int64         // distinguishes it from a later process with its number
	cpu         time.Duration // with that of the children it has waited for
}

// tick is USER_HZ, which is the same on every architecture that we run on.
const tick = 10 * time.Millisecond

func readProcess(pid int) (process, bool) { return parseProcess(pid, readText(procPath(pid, "stat"))) }

func parseProcess(pid int, stat string) (process, bool) {
	// The workload chooses its name, which may contain spaces and brackets.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 20 {
		return process{}, false
	}
	// Fields are numbered as in proc_pid_stat(5).
	at := func(number int) int64 {
		n, _ := strconv.ParseInt(fields[number-3], 10, 64)
		return n
	}
	return process{
		pid: pid, parent: int(at(4)), state: fields[0][0], threads: int(at(20)), born: at(22),
		cpu: time.Duration(at(14)+at(15)+at(16)+at(17)) * tick,
	}, true
}

// path names a file that describes the process. Once its first thread has
// exited, only the others show its memory and descriptors.
func (p process) path(name string) string {
	if p.state == 'Z' && p.threads > 1 {
		if tasks, _ := names(procPath(p.pid, "task")); len(tasks) > 1 {
			return procPath(p.pid, "task/"+tasks[len(tasks)-1]+"/"+name)
		}
	}
	return procPath(p.pid, name)
}

// open returns a pidfd, through which no signal can reach another process with the same id.
func (p process) open() (int, error) {
	fd, err := unix.PidfdOpen(p.pid, 0)
	if err != nil {
		return -1, err
	}
	if now, ok := readProcess(p.pid); !ok || now.born != p.born {
		unix.Close(fd)
		return -1, unix.ESRCH
	}
	return fd, nil
}

func (p process) signal(signal unix.Signal) error {
	fd, err := p.open()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.PidfdSendSignal(fd, signal, nil, 0)
}

func readIO(pid int) (read, written int64, err error) {
	text, err := readFile(procPath(pid, "io"))
	return field(text, "read_bytes:"), field(text, "write_bytes:"), err
}

// tree is a sandbox's processes. Orphans stay in it, as each root is process 1
// of its namespace.
type tree struct {
	roots []process
	// listsChildren is false on a kernel without CONFIG_PROC_CHILDREN.
	listsChildren bool
	// ownKernel is that of Spec.
	ownKernel bool

	mu               sync.Mutex
	reading          *reading // the last of totals
	last, dip, total Sample
	files            memoryFiles
}

func newTree(pids []int) (*tree, error) {
	t := &tree{}
	for _, pid := range pids {
		p, ok := readProcess(pid)
		if !ok {
			return nil, fmt.Errorf("process %d cannot be seen in /proc", pid)
		}
		t.roots = append(t.roots, p)
	}
	t.listsChildren = unix.Access("/proc/thread-self/children", unix.R_OK) == nil
	return t, nil
}

// processes lists parents before their children.
func (t *tree) processes() []process {
	children := childrenOf
	if !t.listsChildren {
		children = scanChildren()
	}
	var all []process
	seen := map[int]bool{}
	for _, root := range t.roots {
		if p, ok := readProcess(root.pid); ok && p.born == root.born {
			all, seen[p.pid] = append(all, p), true
		}
	}
	for i := 0; i < len(all); i++ {
		for _, p := range children(all[i]) {
			if seen[p.parent] && !seen[p.pid] {
				all, seen[p.pid] = append(all, p), true
			}
		}
	}
	return all
}

func (t *tree) pids() []int {
	var pids []int
	for _, p := range t.processes() {
		pids = append(pids, p.pid)
	}
	return pids
}

func childrenOf(parent process) []process {
	tasks := []string{strconv.Itoa(parent.pid)}
	if parent.threads > 1 {
		tasks, _ = names(procPath(parent.pid, "task"))
	}
	var children []process
	for _, task := range tasks {
		children = append(children, readProcesses(strings.Fields(readText(procPath(parent.pid, "task/"+task+"/children"))))...)
	}
	return children
}

func scanChildren() func(process) []process {
	all, _ := names("/proc")
	byParent := map[int][]process{}
	for _, p := range readProcesses(all) {
		byParent[p.parent] = append(byParent[p.parent], p)
	}
	return func(parent process) []process { return byParent[parent.pid] }
}

func readProcesses(pids []string) []process {
	var found []process
	for _, name := range pids {
		if pid, err := strconv.Atoi(name); err == nil {
			if p, ok := readProcess(pid); ok {
				found = append(found, p)
			}
		}
	}
	return found
}

// totals returns the CPU and disk use so far. A sum over the living drops when a
// process ends unwaited for, so only its rises are added up.
func (t *tree) totals() (Sample, *reading) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ownKernel && t.reading.stands() {
		return t.total, t.reading
	}
	processes := t.processes()
	t.reading = &reading{processes: processes, taken: time.Now()}
	t.reading.cpu, _ = clockTime(processes) // if one is gone, the reading will not stand
	var now Sample
	for _, p := range processes {
		read, written, _ := readIO(p.pid)
		now.CPU, now.Read, now.Written = now.CPU+p.cpu, now.Read+read, now.Written+written
	}
	t.total.CPU += rise(&t.last.CPU, &t.dip.CPU, now.CPU)
	t.total.Read += rise(&t.last.Read, &t.dip.Read, now.Read)
	t.total.Written += rise(&t.last.Written, &t.dip.Written, now.Written)
	t.total.Processes = len(processes)
	return t.total, t.reading
}

// rise returns how far a sum has grown. A process that is waited for during a
// reading is missing from that one and back, in its parent, in the next; that
// return is not growth.
func rise[N ~int64](last, dip *N, now N) N {
	grown := max(now-*last, 0)
	if grown >= *dip {
		grown -= *dip
	}
	*dip, *last = max(*last-now, 0), now
	return grown
}
