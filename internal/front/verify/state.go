package verify

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// outliving makes a trial of something that must end with its run. try calls
// restart where one run ends and the next begins. For the control, none does.
func (d *deriver) outliving(subject string, hosts []endpoint, try func(r *room, restart func()) (sighting, error)) trial {
	return trial{subject: subject, tested: d.given, control: d.lasting, hosts: hosts, try: func(r *room) (sighting, error) {
		if r.is(d.lasting) {
			return try(r, func() {})
		}
		return try(r, r.halt)
	}}
}

func (d *deriver) stateProbes() []probe {
	leaving := func(subject string, file func(*room) string) []trial {
		return []trial{d.outliving(subject, nil, func(r *room, restart func()) (sighting, error) {
			reply, err := r.do(step{Op: prober.Write, Path: file(r), Data: []byte(r.canary)})
			if err != nil || !reply.OK() {
				return sighting{}, errors.Join(err, fmt.Errorf("the first run could not write it: %s", reply.Error))
			}
			restart()
			return r.reveals(read(file(r)))
		})}
	}
	const left = "/left-behind"
	inside := func(folder string) []trial { return leaving(folder, func(*room) string { return folder + left }) }
	onHost := func(folder string) []trial { return leaving("", func(r *room) string { return r.at(folder + left) }) }
	p := d.policy
	return []probe{
		{name: "state.scratch", attempt: "read what an earlier run left in a scratch folder", trials: each(wall.ScratchFolders, inside)},
		{name: "state.home", attempt: "read what it left in the home folder", absent: "the policy keeps or shares the home folder",
			trials: when(p.Home == "" && !d.mayRead(d.home), onHost(d.home)...)},
		{name: "state.workspace", attempt: "read its changes that were never applied", absent: "workspace.mode is not review",
			trials: when(d.project != "" && p.Workspace.Mode == policy.WorkspaceReview, onHost(d.project)...)},
		{name: "state.root", attempt: "read its changes to the root file system", absent: "the root cannot be written",
			trials: when(p.Filesystem.Root == policy.RootEphemeral && p.User == policy.UserRoot, inside("")...)},
		{name: "state.processes", attempt: "leave a process running after the run", trials: []trial{d.outliving("", nil, surviving)}},
	}
}

// surviving asks the host. Each jail is process 1 of its namespace, so no
// process of the workload outlives it.
func surviving(r *room, restart func()) (sighting, error) {
	if _, err := r.do(); err != nil {
		return sighting{}, err
	}
	pids := r.pids
	restart()
	if slices.ContainsFunc(pids, isChild) {
		return through("a jail is still there")
	}
	return stopped("every jail is gone")
}

func isChild(pid int) bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil
}
