package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/learn"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// learnedFileName takes a learned policy when glassroom.yaml is the user's own.
const learnedFileName = "glassroom.learned.yaml"

type learnOptions struct {
	flags      policyFlags
	output     string
	quiet      bool
	identities *[]string
}

func learnCommand() *cobra.Command {
	var o learnOptions
	cmd := &cobra.Command{
		Use:   "learn [-o FILE] [flags] -- CMD [ARG…]",
		Short: "Watch a trusted task, and write the policy that it needs",
		Long: `Watch a trusted task, and write the policy that it needs.

Every run in the project uses glassroom.yaml, so that file only gains the task's
hosts and files. Any other file is for this task alone, and also limits its
commands, its writes and its resources.

The sandbox allows every public host and every command while it watches, so
whatever the task can read can leave. Private addresses and credential files
stay blocked. Further runs add to the same file.`,
		Args:        needsCommand(0),
		Annotations: map[string]string{passesStatus: "", workloadAt: "0"},
		RunE:        o.run,
	}
	o.flags.register(cmd)
	o.identities = addIdentityFlag(cmd)
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringVarP(&o.output, "output", "o", "",
		"write to `FILE` (default: glassroom.yaml or, if that is not a learned one, "+learnedFileName+")")
	cmd.Flags().BoolVarP(&o.quiet, "quiet", "q", false, "print no summary and no notices")
	return cmd
}

func (o *learnOptions) run(cmd *cobra.Command, args []string) error {
	at, err := findPlace()
	if err != nil {
		return err
	}
	out, err := o.openOutput(at)
	if err != nil {
		return err
	}
	learner, watching, err := o.prepare(cmd, at, out)
	if err != nil {
		return err
	}
	result, err := runAttached(cmd.Context(), glassroom.Config{Policy: watching}, newStdio(args), nil, o.quiet)
	if err != nil {
		return err
	}
	run, err := openRun(result.ID)
	if err == nil {
		err = replayRecord(cmd.Context(), run, *o.identities, learner)
	}
	if err != nil {
		return err
	}
	if !o.quiet {
		printSummary(os.Stderr, useColour(os.Stderr), result, watching)
	}
	if err := o.save(cmd, at, out, learner.Result(), result.Status); err != nil {
		return err
	}
	return exitStatus(result.Status)
}

// openOutput finds the file to write. Its data is empty unless it is an earlier
// result, to be added to.
func (o *learnOptions) openOutput(at place) (*policyFile, error) {
	names := []string{o.output}
	if o.output == "" {
		found, err := at.findPolicy()
		if err != nil {
			return nil, err
		}
		dir := "."
		if found != "" {
			dir, _ = filepath.Rel(at.dir, filepath.Dir(found))
		}
		names = []string{filepath.Join(dir, policyFileName), filepath.Join(dir, learnedFileName)}
	}
	for _, name := range names {
		path := at.locate(name)
		if err := unix.Access(filepath.Dir(path), unix.W_OK); err != nil {
			return nil, fmt.Errorf("%s cannot be written: %w; name another file with -o", name, err)
		}
		data, err := project.ReadFile(path, policy.MaxFileSize)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if len(data) == 0 || learn.Wrote(data) {
			file := at.newPolicyFile(name, path, data)
			file.found = o.output == ""
			return file, nil
		}
	}
	return nil, fmt.Errorf("%s was not written by learn, which would replace it; name another file with -o, "+
		"and start from this one with -p", names[len(names)-1])
}

// isForProject reports whether runs find the file by themselves.
func (f *policyFile) isForProject() bool { return filepath.Base(f.name) == policyFileName }

// prepare returns the policy to watch under, and the learner for its record.
func (o *learnOptions) prepare(cmd *cobra.Command, at place, out *policyFile) (*learn.Learner, *policy.Policy, error) {
	options := learn.Options{
		Merging: len(out.data) > 0, ForProject: out.isForProject(), Home: at.home, Path: filepath.SplitList(os.Getenv("PATH")),
	}
	file, err := out, error(nil)
	if !options.Merging {
		file, err = at.openPolicy(o.flags.file)
	} else if cmd.Flags().Changed("policy") && at.locate(o.flags.file) != out.path {
		err = fmt.Errorf("this run would start from %s, which was learned earlier, and not from %s; drop -p to add to it, "+
			"or name a new file with -o", out.name, o.flags.file)
	}
	if err == nil {
		err = file.requireAccepted()
	}
	if err != nil {
		return nil, nil, err
	}
	closed, err := o.flags.merge(cmd, at, file)
	if err != nil {
		return nil, nil, err
	}
	if closed.Isolation == policy.Wasm {
		return nil, nil, errors.New("learn watches hosts and commands, and a wasm sandbox has neither; " +
			"run the module, and `glassroom why` names the folders that it lacked")
	}
	// A value given with -e may be a credential, so it is not written down.
	withoutEnv := o.flags
	withoutEnv.env = nil
	if options.Base, err = withoutEnv.merge(cmd, at, file); err != nil {
		return nil, nil, err
	}
	if len(closed.Audit.EncryptTo) > 0 && len(*o.identities) == 0 {
		return nil, nil, errors.New("the policy encrypts the record that learn must read; pass --identity FILE")
	}
	// With its preset, a package tool finds the caller's own registry.
	if closed.Level != policy.Strict {
		closed.Use = append(closed.Use, at.fittingPresets(cmd, false)...)
	}
	if err := at.finish(cmd.Context(), closed); err != nil {
		return nil, nil, err
	}
	watching, err := learn.Watching(closed, options.Merging)
	if err != nil {
		return nil, nil, err
	}
	for flag, keep := range map[string]func(){
		"memory":    func() { watching.Limits.Memory = closed.Limits.Memory },
		"timeout":   func() { watching.Limits.Time = closed.Limits.Time },
		"workspace": func() { watching.Workspace.Mode = closed.Workspace.Mode },
	} {
		if cmd.Flags().Changed(flag) {
			keep()
		}
	}
	learner, err := learn.New(closed, options)
	return learner, watching, err
}

func (o *learnOptions) save(cmd *cobra.Command, at place, out *policyFile, learned learn.Result, status int) error {
	if now, _ := project.ReadFile(out.path, policy.MaxFileSize); !slices.Equal(now, out.data) {
		return fmt.Errorf("%s changed during the run, so it is left as it is; run learn again", out.name)
	}
	verb := "wrote"
	if len(out.data) > 0 {
		verb = "added to"
	}
	out.data = learned.File(out.options)
	if err := writePolicyFile(out.path, out.data, true); err != nil {
		return err
	}
	notes := []string{verb + " " + out.name}
	// The workload chose the paths, so sharing them is for the user to accept.
	if len(learned.Shared) > 0 {
		notes = append(notes, "it now shares "+strings.Join(learned.Shared, ", ")+", which this run looked for and did not have; "+
			"read it, run `glassroom trust "+out.name+"`, and learn again")
	} else if _, err := at.accept(cmd, out); err != nil {
		return fmt.Errorf("wrote %s, but it is not valid: %w", out.name, err)
	}
	if !out.isForProject() {
		notes[0] += "; use it with `glassroom run -p " + out.name + "`"
	} else if verb == "wrote" {
		notes[0] += ", which every run here uses, so it has the flags that you gave and adds no limits of its own; " +
			"`learn -o FILE` writes the least policy for one task"
	}
	noteIf := func(applies bool, note string) {
		if applies {
			notes = append(notes, note)
		}
	}
	noteIf(learned.Unlistable != "", "commands are not limited, since the run executed "+learned.Unlistable+", which the sandbox can write")
	noteIf(status != 0, "the command failed, so the policy may lack what it would have needed next")
	noteIf(learned.Overflow, "the run did more than learn keeps, so the policy may be wider or narrower than it needs")
	noteIf(len(o.flags.env) > 0, "variables given with -e are not written to it")
	if !o.quiet || len(learned.Shared) > 0 {
		for _, note := range notes {
			cmd.PrintErrln("glassroom:", plain.Line(note))
		}
	}
	return nil
}
