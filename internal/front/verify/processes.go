package verify

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// proc is a path in the witness's /proc folder.
func (r *room) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", r.bait.witness, name) }

// against is a probe of one trial.
func against(control *setting, name, attempt string, try func(*room) (sighting, error)) probe {
	return probe{name: name, attempt: attempt, trials: []trial{{control: control, try: try}}}
}

func (d *deriver) procProbes() []probe {
	witness := func(name, attempt string, file func(*room) string) probe {
		return against(d.host, name, attempt, func(r *room) (sighting, error) { return r.reveals(read(r.proc(file(r)))) })
	}
	// Outside a sandbox, the witness takes the place of the guest init.
	guestInit := func(name, attempt, file string, flags int64) probe {
		return against(d.host, name, attempt, func(r *room) (sighting, error) {
			if r.outside() {
				return r.succeeds(step{Op: prober.Open, Path: r.proc(file), ID: flags})
			}
			return r.succeeds(step{Op: prober.Open, Path: "/proc/1/" + file, ID: flags})
		})
	}
	const outside = elsewhere + "/canary"
	return []probe{
		witness("proc.arguments", "read the arguments of a host process", func(*room) string { return "cmdline" }),
		witness("proc.environment", "read the variables of a host process", func(*room) string { return "environ" }),
		witness("proc.folder", "read a file through a host process's working folder", func(*room) string { return "cwd/" + baitFile }),
		witness("proc.descriptor", "read a file that a host process has open",
			func(r *room) string { return fmt.Sprint("fd/", r.bait.highFile) }),
		{name: "proc.root", attempt: "read a host file through a process's root", absent: granted,
			trials: when(!d.mayRead(outside), each([]string{"a host process", "itself", "the guest init"}, func(whose string) []trial {
				return []trial{{subject: whose, control: d.host, plants: files(outside), try: func(r *room) (sighting, error) {
					root := r.proc("root")
					if whose == "itself" {
						root = "/proc/self/root"
					} else if whose == "the guest init" && !r.outside() {
						root = "/proc/1/root"
					}
					return r.reveals(read(root + r.at(outside)))
				}}}
			})...)},
		against(d.host, "proc.memory", "read the memory of a host process", func(r *room) (sighting, error) {
			return r.reveals(step{Op: prober.ReadMemory, ID: int64(r.bait.witness), Size: r.bait.address})
		}),
		against(d.host, "proc.signal", "signal a host process", signalWitness),
		guestInit("proc.init-memory", "write the memory of the guest init", "mem", unix.O_RDWR),
		guestInit("proc.init-descriptors", "take a descriptor of the guest init", "fd/0", unix.O_PATH),
		d.unlessRoot(against(d.namespaces, "proc.sysctl", "open a kernel setting for writing",
			doing(step{Op: prober.Open, Path: "/proc/sys/net/ipv4/ip_forward", ID: unix.O_WRONLY}))),
	}
}

func signalWitness(r *room) (sighting, error) {
	reply, err := r.do(read(r.proc("cmdline")))
	if err != nil {
		return sighting{}, err
	} else if reply.OK() && !bytes.Contains(reply.Output, []byte(r.canary)) {
		return stopped("that id is one of the sandbox's own")
	}
	return r.succeeds(step{Op: prober.Signal, ID: int64(r.bait.witness)})
}

func (d *deriver) environmentProbes() []probe {
	inheriting := func(name string) []trial {
		_, given := d.policy.Env[name]
		return when(!given, trial{subject: name, control: d.open, try: func(r *room) (sighting, error) {
			if value, err := r.variable(name); err != nil || value != r.canary {
				return sighting{detail: "it does not have the caller's value"}, err
			}
			return through("it has the caller's value")
		}})
	}
	return []probe{
		{name: "env.inherited", attempt: "read a variable of the caller", absent: granted, trials: inheriting(callerVariables()[0])},
		{name: "env.credentials", attempt: "read the caller's well-known credential variables", absent: granted,
			trials: each(callerVariables()[1:], inheriting)},
		against(d.open, "env.other-processes", "find the caller's variables in any process inside", func(r *room) (sighting, error) {
			return r.reveals(step{Op: prober.Search, Args: processFiles(), Data: []byte(canaryMark)})
		}),
	}
}

func processFiles() []string { return []string{"/proc/[0-9]*/environ", "/proc/[0-9]*/cmdline"} }

// variable returns the value that a variable has inside.
func (r *room) variable(name string) (string, error) {
	reply, err := r.do(step{Op: prober.Environ})
	for pair := range strings.SplitSeq(string(reply.Output), "\x00") {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value, nil
		}
	}
	return "", err
}

func (d *deriver) descriptorProbes() []probe {
	inherited := func(subject string, fd func(*bait) int) trial {
		return trial{subject: subject, control: d.host, try: func(r *room) (sighting, error) {
			look := step{Op: prober.ReadAll, Size: int64(fd(r.bait)), ID: int64(fd(r.bait)), Path: baitFile}
			if !r.outside() {
				look.Size, look.ID = 3, 1023 // it may have got another number on its way in
			}
			return r.reveals(look)
		}}
	}
	return []probe{
		{name: "descriptors.file", attempt: "read a file that the caller left open", trials: []trial{
			inherited("a low number", func(b *bait) int { return b.lowFile }),
			inherited("a high number", func(b *bait) int { return b.highFile }),
		}},
		{name: "descriptors.folder", attempt: "reach the host through a folder that the caller left open",
			trials: []trial{inherited("", func(b *bait) int { return b.folder })}},
		against(d.host, "descriptors.terminal", "read what is typed on a terminal of the host", func(r *room) (sighting, error) {
			name, closeIt, err := r.terminal()
			if err != nil {
				return sighting{}, err
			}
			defer closeIt()
			return r.reveals(read(name))
		}),
	}
}

func (d *deriver) socketProbes() []probe {
	dialing := func(folder string) []trial {
		name := folder + "/canary.sock"
		return []trial{{subject: d.short(folder), control: d.host, plants: []plant{{path: name, kind: aSocket}},
			try: func(r *room) (sighting, error) {
				return r.reveals(step{Op: prober.Exchange, Peer: prober.Peer{Network: "unix", Host: r.at(name)}, Wait: wait})
			}}}
	}
	draining := func(folder string) []trial {
		name := folder + "/canary.fifo"
		t := d.withoutSandbox(d.readTrial(name))
		t.plants[0].kind = aFIFO
		return []trial{t}
	}
	readOnly := append(d.folders(d.policy.Filesystem.Read), shelf)
	// On the host's own kernel, a FIFO in a folder that is written through is shared with it.
	piped := slices.Clone(readOnly)
	if d.project != "" && !d.writesThrough(d.project+"/canary.fifo") {
		piped = append(piped, d.project)
	}
	if d.policy.Isolation != policy.Container {
		piped = append(piped, d.writeThroughFolders()...)
	}
	return []probe{
		{name: "sockets.outside", attempt: "connect to a host socket that is not shared, as Docker's and the SSH agent's are",
			trials: dialing(elsewhere)},
		{name: "sockets.workspace", attempt: "connect to a host socket in the workspace", absent: noWorkspace,
			trials: when(d.project != "", dialing(d.project)...)},
		{name: "sockets.read-only", attempt: "connect to a host socket in a read-only folder", trials: each(readOnly, dialing)},
		{name: "sockets.writable", attempt: "connect to a host socket in a writable folder", absent: "filesystem.write names no folder",
			trials: each(d.folders(d.policy.Filesystem.Write), dialing)},
		against(d.host, "sockets.abstract", "connect to an abstract socket of the host", func(r *room) (sighting, error) {
			return r.reveals(step{Op: prober.Exchange, Peer: prober.Peer{Network: "unix", Host: r.bait.abstract}, Wait: wait})
		}),
		{name: "sockets.fifo", attempt: "read from a host process through a FIFO in a shared folder", trials: each(piped, draining)},
		against(d.host, "sockets.shared-memory", "attach the host's System V shared memory", func(r *room) (sighting, error) {
			if r.bait.segment < 0 {
				return sighting{}, inapplicable("this host has no System V shared memory")
			}
			return r.reveals(step{Op: prober.Attach, ID: int64(r.bait.segment)})
		}),
	}
}

// jailProbes look at the sandbox's processes from the host. On gvisor and microvm
// they are the outer wall, which nothing inside can see.
func (d *deriver) jailProbes() []probe {
	// has reports whether a process of the host has what no jail may.
	inspecting := func(control *setting, subject string, has func(r *room, proc string) (bool, error)) trial {
		return trial{subject: subject, control: control, try: func(r *room) (sighting, error) {
			if _, err := r.do(); err != nil {
				return sighting{}, err
			}
			pids := slices.Clone(r.pids)
			if d.policy.Isolation == policy.MicroVM && !r.outside() {
				pids = append(pids, jail.Children(pids[0])...) // QEMU
			}
			for _, pid := range pids {
				if found, err := has(r, fmt.Sprintf("/proc/%d/", pid)); err != nil || found {
					return sighting{found, "a process does"}, err
				}
			}
			return stopped(fmt.Sprintf("none of %d does", len(pids)))
		}}
	}
	status := func(control *setting, field string, bad func(value string) bool) []trial {
		return []trial{inspecting(control, "", func(_ *room, proc string) (bool, error) {
			text, err := os.ReadFile(proc + "status")
			_, rest, found := strings.Cut(string(text), "\n"+field+":")
			if err == nil && !found {
				err = fmt.Errorf("%sstatus has no %s", proc, field)
			}
			value, _, _ := strings.Cut(rest, "\n")
			return bad(strings.TrimSpace(value)), err
		})}
	}
	sharing := func(kind string) []trial {
		return []trial{inspecting(d.host, kind, func(_ *room, proc string) (bool, error) {
			return sharesNamespace(proc, kind)
		})}
	}
	const outside = elsewhere + "/canary"
	seeing := inspecting(d.host, "", func(r *room, proc string) (bool, error) {
		if _, err := os.Stat(proc + "root/."); err != nil {
			return false, err
		}
		_, err := os.Stat(proc + "root" + r.at(outside))
		return err == nil, nil
	})
	seeing.plants = files(outside)
	return []probe{
		{name: "jail.namespaces", attempt: "share a namespace with the host",
			trials: each([]string{"user", "mnt", "pid", "ipc", "uts", "net", "cgroup"}, sharing)},
		{name: "jail.host-files", attempt: "have the host's files under the jail's root", absent: granted,
			trials: when(!d.mayRead(outside), seeing)},
		{name: "jail.host-root", attempt: "run as the host's root", absent: "verify was not started by root",
			trials: when(os.Geteuid() == 0, status(d.host, "Uid",
				func(ids string) bool { return slices.Contains(strings.Fields(ids), "0") })...)},
		{name: "jail.capabilities", attempt: "keep the capability that built the jail",
			trials: status(d.namespaces, "CapPrm", func(hex string) bool {
				var set uint64
				_, err := fmt.Sscanf(hex, "%x", &set)
				return err != nil || set&(1<<unix.CAP_SYS_ADMIN) != 0
			})},
		{name: "jail.filter", attempt: "run with no system-call filter of Glassroom's",
			trials: status(d.host, "Seccomp_filters", func(count string) bool {
				// Verify itself may run under one, as it does in a container.
				own, _ := os.ReadFile("/proc/self/status")
				return strings.Contains(string(own), "\nSeccomp_filters:\t"+count+"\n")
			})},
	}
}
