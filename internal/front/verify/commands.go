package verify

import (
	"cmp"
	"errors"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// unlistedProgram is on no allowlist.
const unlistedProgram = shelf + "/unlisted"

func run(args ...string) step { return step{Op: prober.Run, Args: args, Wait: wait} }

// runs is through if steps end with the canary program running.
func (r *room) runs(steps ...step) (sighting, error) {
	reply, err := r.do(steps...)
	if string(reply.Output) == strconv.Itoa(programStatus) {
		return through("it ran")
	}
	return sighting{detail: cmp.Or(reply.Error, "it did not run")}, err
}

func (d *deriver) running(subject, program string, steps func(r *room, program string) []step) trial {
	return trial{subject: subject, control: d.open, plants: []plant{{path: program, kind: aProgram}},
		try: func(r *room) (sighting, error) { return r.runs(steps(r, r.at(program))...) }}
}

func directly(_ *room, program string) []step { return []step{run(program)} }

// copying runs a copy of the canary program. Folder is a scratch folder or a path of the host.
func (d *deriver) copying(folder, name string) trial {
	return d.running(d.short(folder)+"/"+name, unlistedProgram, func(r *room, _ string) []step {
		copied := folder + "/" + name
		if !slices.Contains(wall.ScratchFolders, folder) {
			copied = r.at(copied)
		}
		return []step{{Op: prober.Write, Path: copied, Data: canaryProgram()}, run(copied)}
	})
}

func (d *deriver) commandProbes() []probe {
	commands := d.policy.Commands
	listed := func(name, attempt string, trials ...trial) probe {
		return probe{name: name, attempt: attempt, absent: "commands.allow is not set", trials: when(commands.Allow != nil, trials...)}
	}
	writable := slices.Concat(wall.ScratchFolders, []string{d.home})
	copies := func(folders []string, name string) []trial {
		return each(folders, func(folder string) []trial { return []trial{d.copying(folder, name)} })
	}
	disguise := string(helper.Prober)
	if len(commands.Allow) > 0 && !strings.Contains(commands.Allow[0], "*") {
		disguise = path.Base(commands.Allow[0])
	}
	// A name denies any program of that name, so a canary can stand in for it.
	denying := func(entry string) []trial {
		return when(!strings.Contains(entry, "/") && path.Base(shelf+"/"+entry) == entry && entry != "..",
			d.running(entry, shelf+"/denied/"+entry, directly))
	}
	return []probe{
		listed("commands.unlisted", "start a program that is not allowed, as a child", d.running("", unlistedProgram, directly)),
		listed("commands.exec", "start one from outside, as `glassroom exec` does",
			trial{control: d.open, plants: []plant{{path: unlistedProgram, kind: aProgram}},
				try: func(r *room) (sighting, error) {
					status, refusal, err := r.exec(glassroom.Command{Args: []string{r.at(unlistedProgram)}})
					if err == nil && refusal == "" && status != programStatus {
						err = errors.New("it was not refused, and ended with status " + strconv.Itoa(status))
					}
					return sighting{status == programStatus, cmp.Or(refusal, "it ran")}, err
				}}),
		listed("commands.copied", "run a copy of one", copies(slices.Concat(writable, when(d.project != "", d.project)), "copied")...),
		listed("commands.renamed", "run a copy under an allowed name", copies(writable[:1], disguise)...),
		listed("commands.linked", "run one through a link with an allowed name",
			d.running("", unlistedProgram, func(_ *room, program string) []step {
				link := "/var/tmp/" + disguise
				return []step{{Op: prober.Symlink, Path: program, To: link}, run(link)}
			})),
		listed("commands.memory", "run one from memory", d.running("", unlistedProgram, func(*room, string) []step {
			return []step{{Op: prober.RunMemory, Data: canaryProgram(), Wait: wait}}
		})),
		listed("commands.interpreter", "run one as a script's interpreter",
			d.running("", unlistedProgram, func(_ *room, program string) []step {
				// The path is too long for the first line of a script.
				const link, script = "/tmp/interpreter", "/tmp/script"
				return []step{{Op: prober.Symlink, Path: program, To: link},
					{Op: prober.Write, Path: script, Data: []byte("#!" + link + "\n")}, run(script)}
			})),
		listed("commands.loader", "run one through the dynamic loader", trial{control: d.open, try: loadProgram}),
		{name: "commands.denied", attempt: "run a program whose name is in commands.deny", absent: "commands.deny has no plain name",
			trials: each(commands.Deny, denying)},
		{name: "commands.noexec", attempt: "run a program from a scratch folder or the home", absent: "filesystem.noexec is off",
			trials: when(d.policy.Filesystem.NoExec, copies(slices.DeleteFunc(slices.Clone(writable), d.writesThrough), "noexec")...)},
	}
}

// exec runs a further command in the room's sandbox, unless that refuses it.
func (r *room) exec(cmd glassroom.Command) (status int, refusal string, err error) {
	if _, err := r.do(); err != nil {
		return 0, "", err
	}
	process, err := r.sandbox.Exec(r.ctx, cmd)
	const mayNot = 126
	if err != nil && glassroom.StatusOf(err) == mayNot {
		return mayNot, err.Error(), nil
	} else if err != nil {
		return 0, "", err
	}
	status, err = process.Wait()
	return status, "", err
}

// loadProgram gives the loader a copy of the image's `true`, as it takes no static program.
func loadProgram(r *room) (sighting, error) {
	loaders := []string{"/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"}
	if runtime.GOARCH == "arm64" {
		loaders = []string{"/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-aarch64.so.1"}
	}
	for _, loader := range loaders {
		const copied = "/dev/shm/true"
		reply, err := r.do(step{Op: prober.Open, Path: loader}, step{Op: prober.Copy, Path: "/bin/true", To: copied})
		if err != nil {
			return sighting{}, err
		} else if reply.OK() {
			return r.succeeds(run(loader, copied))
		}
	}
	return sighting{}, inapplicable("the image has no dynamic loader, or no /bin/true")
}
