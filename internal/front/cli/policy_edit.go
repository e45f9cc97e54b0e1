package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/policyedit"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/policytext"
	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// policyEdit is a change that --save makes to a policy file.
type policyEdit struct {
	file *policyFile
	// was is the file's text before, or nil if it is new. accepted says that the user had accepted that.
	was      []byte
	accepted bool
}

var (
	allowKeys = []string{"network", "allow"}
	denyKeys  = []string{"network", "deny"}
	useKeys   = []string{"use"}
)

// openPolicyEdit reads the policy file of a run, which may be nil. With none, it reads or begins the project's.
func openPolicyEdit(run *store.Run) (*policyEdit, error) {
	at, err := findPlace()
	if err != nil {
		return nil, err
	}
	name := ""
	if run != nil {
		info := run.Info()
		name, at.dir, at.root = info.PolicyFile, info.Folder, cmp.Or(info.Project, info.Folder)
	}
	file, err := at.openPolicy(name)
	if err != nil {
		return nil, err
	} else if file == nil {
		file = at.newPolicyFile(policyFileName, filepath.Join(at.root, policyFileName), []byte("version: 1\n"))
		return &policyEdit{file: file, accepted: true}, nil
	}
	_, content, err := file.content()
	if err != nil {
		return nil, err
	}
	state, err := stateDir()
	return &policyEdit{file: file, was: file.data, accepted: err == nil && content.Check(state) == nil}, err
}

func (e *policyEdit) allow(grant glassroom.Grant) error {
	for _, host := range grant.Hosts {
		p, err := e.file.parse("")
		if err == nil && !slices.ContainsFunc(p.Network.Allow, func(rule policy.HostRule) bool { return rule.Target() == host }) {
			err = e.add(allowKeys, host)
		}
		if err == nil && slices.Contains(p.Network.Deny, host) {
			err = fmt.Errorf("%s is in network.deny of %s, which beats any allow rule; remove it there", host, e.file.name)
		}
		if err != nil {
			return err
		}
	}
	for _, preset := range grant.Use {
		p, err := e.file.parse("")
		if err == nil && !slices.Contains(p.Use, preset) {
			err = e.add(useKeys, preset)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deny removes what allow would have written, or if the file has no such entry, adds one to network.deny.
func (e *policyEdit) deny(grant glassroom.Grant) error {
	for _, host := range grant.Hosts {
		before := e.file.data
		if err := e.remove(allowKeys, host); err != nil {
			return err
		}
		p, err := e.file.parse("")
		stillOpen := err == nil && slices.ContainsFunc(p.Network.Allow, func(rule policy.HostRule) bool {
			return rule.Host == host || strings.HasPrefix(rule.Host, "*") && strings.Contains(host, rule.Host[1:])
		})
		if err == nil && (stillOpen || bytes.Equal(before, e.file.data)) && !slices.Contains(p.Network.Deny, host) {
			err = e.add(denyKeys, host)
		}
		if err != nil {
			return err
		}
	}
	for _, preset := range grant.Use {
		if err := e.remove(useKeys, preset); err != nil {
			return err
		}
	}
	return nil
}

func (e *policyEdit) add(keys []string, entry string) error {
	data, err := policyedit.Add(e.file.data, keys, entry)
	return e.take(data, err, keys, entry, true)
}

func (e *policyEdit) remove(keys []string, entry string) error {
	data, err := policyedit.Remove(e.file.data, keys, func(old string) bool {
		rule, err := policy.ParseHostRule(old)
		return err == nil && rule.Target() == entry
	})
	if err == nil && bytes.Equal(data, e.file.data) {
		return nil
	}
	return e.take(data, err, keys, entry, false)
}

// take makes data the file's text, if it is a valid policy that differs in that one entry alone.
func (e *policyEdit) take(data []byte, err error, keys []string, entry string, added bool) error {
	next := *e.file
	next.data = data
	before, _ := e.file.parse("") // it has been read
	after, parseErr := next.parse("")
	if err == nil && (parseErr != nil || policytext.Full(before) == policytext.Full(after) ||
		textWithout(before, entry) != textWithout(after, entry)) {
		err = policyedit.ErrLayout
	}
	if err != nil {
		how := map[bool]string{true: "add %s to %s", false: "remove %s from %s"}[added]
		return fmt.Errorf("%s is left alone, since %w; "+how+" yourself", e.file.name, err, entry, strings.Join(keys, "."))
	}
	after.Use = nil
	if err := after.Validate(); err != nil && added && keys[0] == "network" {
		// Only a fault in the new entry counts: the rest may need a run's flags to be valid.
		if fault, ok := errors.AsType[*policy.Error](err); ok && strings.HasPrefix(fault.Key, "network.") {
			return errors.New(fault.Message)
		}
	}
	e.file = &next
	return nil
}

func textWithout(p *policy.Policy, entry string) string {
	p = p.Clone()
	isEntry := func(text string) bool { return text == entry }
	p.Use, p.Network.Deny = slices.DeleteFunc(p.Use, isEntry), slices.DeleteFunc(p.Network.Deny, isEntry)
	p.Network.Allow = slices.DeleteFunc(p.Network.Allow, func(rule policy.HostRule) bool { return rule.Target() == entry })
	return policytext.Full(p)
}

// write saves the file. The new text is accepted only if the old one was, as an agent may have written the rest.
func (e *policyEdit) write(cmd *cobra.Command) error {
	path := plain.Line(e.file.path)
	if bytes.Equal(e.was, e.file.data) {
		fmt.Fprintf(cmd.OutOrStdout(), "glassroom: %s says so already\n", path)
		return nil
	}
	target, mode := e.file.path, os.FileMode(0o644)
	if info, err := os.Stat(target); err == nil {
		mode = info.Mode().Perm()
		if target, err = filepath.EvalSymlinks(target); err != nil {
			return err
		}
	}
	err := atomicfile.Options{}.Fill(target, func(f *os.File) error {
		_, err := f.Write(e.file.data)
		return errors.Join(err, f.Chmod(mode))
	})
	if err != nil {
		return fmt.Errorf("--save: %w", err)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "glassroom: saved to %s\n", path)
	if !e.accepted {
		if filepath.Base(path) == policyFileName {
			fmt.Fprintln(cmd.OutOrStdout(), "It has other changes that you have not accepted; read it, then run `glassroom trust`.")
		}
		return nil
	}
	_, content, err := e.file.content()
	if err != nil {
		return err
	}
	st, err := openStore()
	if err != nil {
		return err
	}
	return content.Accept(st.Dir())
}
