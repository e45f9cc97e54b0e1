// Command start times a cold `glassroom run -- true` beside srt, runsc and runc,
// weighs an idle sandbox beside runsc's, and times a resume beside runsc's. It runs
// on the host, as root, which runsc and runc need.
package main

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/front/verify/puppet"
)

func main() {
	rounds := flag.Int("rounds", 21, "how often each is started")
	startsOnly := flag.Bool("starts-only", false, "leave out memory and resumes")
	kit.Main("start", func(l *kit.Lab) error {
		runsc, clean, err := l.Runsc()
		if err != nil {
			return err
		}
		defer clean()
		if err := starts(l, runsc.Bare(), *rounds); err != nil || *startsOnly {
			return err
		}
		return errors.Join(idleMemory(l, runsc.Bare()), resumes(l, runsc.Bare(), *rounds))
	})
}

func sandbox(l *kit.Lab, isolation, program string) *exec.Cmd {
	return l.Command(l.Dir+"/project", l.Glassroom, "run", "-q", "--isolation", isolation, "--", program)
}

func starts(l *kit.Lab, runsc kit.Runtime, rounds int) error {
	const noNetwork = `{"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}`
	project, settings, bundle := l.Dir+"/project", l.Dir+"/srt.json", l.Dir+"/true"
	if err := errors.Join(os.Mkdir(project, 0o755), os.WriteFile(project+"/small.wasm", puppet.Module(), 0o644),
		os.WriteFile(settings, []byte(noNetwork), 0o644), kit.WriteBundle(bundle, "/bin/true")); err != nil {
		return err
	}
	t, err := kit.Turns(rounds,
		kit.Step{Do: func() error { return kit.Run(sandbox(l, "gvisor", "/bin/true"), "") }},
		kit.Step{Do: func() error { return kit.Run(sandbox(l, "container", "/bin/true"), "") }},
		kit.Step{Do: func() error { return kit.Run(sandbox(l, "wasm", "small.wasm"), "") }},
		kit.Step{Do: func() error { return kit.Run(l.Command(project, "srt", "--settings", settings, "/bin/true"), "") }},
		kit.Step{Do: func() error { return kit.Run(runsc.Run(bundle), "") }},
		kit.Step{Do: func() error { return kit.Run(kit.Runtime{"runc", "--root", l.Dir + "/runc"}.Run(bundle), "") }},
	)
	if err != nil {
		return err
	}
	gvisor, container, wasm, srt, bare, runc := t[0], t[1], t[2], t[3], t[4], t[5]
	l.Compare("Cold start, `gvisor`", gvisor, "srt", srt, "ms", kit.AtMost(0.3))
	l.Compare("Cold start, `gvisor`", gvisor, "`runsc run`", bare, "ms", kit.AtMost(1))
	l.Compare("Cold start, `container`", container, "srt", srt, "ms", kit.AtMost(0.15))
	l.Compare("Cold start, `container`", container, "`runc run`", runc, "ms", kit.AtMost(1))
	l.Compare("Cold start, `wasm`", wasm, "`container`", container, "ms", kit.AtMost(1))
	return nil
}

// idleMemory weighs all the processes of one sandbox, while cat waits for input in it.
func idleMemory(l *kit.Lab, runsc kit.Runtime) error {
	if err := kit.WriteBundle(l.Dir+"/cat", "/bin/cat"); err != nil {
		return err
	}
	var mib []kit.Samples
	for _, cmd := range []*exec.Cmd{sandbox(l, "gvisor", "/bin/cat"), sandbox(l, "container", "/bin/cat"), runsc.Run(l.Dir + "/cat")} {
		stop, err := kit.KeepAlive(cmd)
		if err != nil {
			return err
		}
		time.Sleep(5 * time.Second)
		mib = append(mib, kit.Samples{kit.Weigh(cmd.Process.Pid)})
		if err := stop(); err != nil {
			return err
		}
	}
	l.Compare("Memory of an idle run, `gvisor`", mib[0], "runsc", mib[2], "MiB", kit.AtMost(1.4))
	l.Compare("Memory of an idle run, `container`", mib[1], "runsc", mib[2], "MiB", kit.Target{})
	return nil
}
