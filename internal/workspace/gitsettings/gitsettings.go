// Package gitsettings carries the user's git settings into a sandbox, less
// credentials and programs that the sandbox lacks. It runs on the host, only
// reads, and never starts git.
package gitsettings

import (
	"fmt"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// Paths in the sandbox.
const (
	systemFile = "/etc/gitconfig"
	folder     = "/etc/glassroom/git"
	configFile = folder + "/config"
)

// Host describes the user whose settings are read.
type Host struct {
	Env     []string // NAME=VALUE pairs; of two with one name, the later wins
	Project string   // absolute
	// Writable lists the folders besides Project that a sandbox may have written.
	Writable []string
	// HasSecret, if set, reports whether a text contains one of the run's secrets.
	HasSecret func(text string) bool
}

// Report is what the user should know about the settings that stayed out.
type Report struct {
	// Warnings are for the start of the run.
	Warnings []string
	// AboutCommits are for its end, if it has made commits.
	AboutCommits []string
}

// Carry adds the user's settings to plan, whose /etc/gitconfig then includes
// them. shared are the host folders that are mounted on the plan. A plan
// without that file is left alone.
func Carry(host Host, plan *rootfs.Plan, shared []rootfs.Bind) Report {
	system := slices.IndexFunc(plan.Files, func(f rootfs.File) bool { return f.Path == systemFile })
	if system < 0 {
		return Report{}
	}
	u := readUser(host)
	c := &carrier{user: u, sandbox: newSandbox(plan, shared)}
	c.report.Warnings = u.warnings
	c.choose()
	c.copyFiles()
	c.checkFilters()
	c.checkHooks()
	c.stopSigning(plan)

	// The settings have a file of their own, so that they do not end up in a
	// committed image when a package's installer rewrites /etc/gitconfig.
	added := slices.Concat(c.sandbox.redirectSystemFile(plan), noBackgroundWork, gitfile.Config{include(configFile)})
	plan.Files[system].Data = slices.Concat(plan.Files[system].Data, added.Format())
	plan.Files = append(plan.Files, rootfs.File{Path: configFile, Data: c.config.Format()})
	plan.Files = append(plan.Files, c.files...)
	return c.report
}

// carrier builds the sandbox's settings from the user's.
type carrier struct {
	user    *user
	sandbox *sandbox

	config  gitfile.Config
	files   []rootfs.File
	filters []brokenFilter
	report  Report
}

func (c *carrier) warn(text string) { c.report.Warnings = append(c.report.Warnings, text) }

// choose takes the allowed settings, in their order.
func (c *carrier) choose() {
	last := map[string]int{}
	for i, s := range c.user.settings {
		last[s.Key()] = i
	}
	// A key whose last value stays out is left out whole, or an earlier value would come into force.
	leftOut := map[string]bool{}
	for i, s := range c.user.settings {
		problem, allowed := c.judge(s.Setting)
		switch {
		case !allowed:
		case problem == nil:
			c.config = append(c.config, s.Setting)
		case last[s.Key()] != i:
		case s.Section == "filter":
			c.filters = append(c.filters, brokenFilter{s.Setting, *problem})
		default:
			leftOut[s.Key()] = true
		}
	}
	c.config = slices.DeleteFunc(c.config, func(s gitfile.Setting) bool {
		// Git refuses a merge driver that has a name and no command.
		return leftOut[s.Key()] || s.Section == "merge" && leftOut["merge."+s.Subsection+".driver"]
	})
	if email := environ.Get(c.user.Env, "EMAIL"); c.config.Get("user.email") == "" && c.isPerson(email) {
		c.config = append(c.config, gitfile.Setting{Section: "user", Name: "email", Value: email})
	}
}

// problem is why an allowed setting cannot be used in the sandbox.
type problem struct {
	// missing is the program that the sandbox lacks. If it is empty, the value itself must stay out.
	missing string
}

func (p problem) String() string {
	if p.missing != "" {
		return fmt.Sprintf("needs %s, which is not in the sandbox", p.missing)
	}
	return "may contain a credential, so it stays out of the sandbox"
}

func (c *carrier) judge(s gitfile.Setting) (_ *problem, allowed bool) {
	kind := kindOf(s)
	switch {
	case kind == denied, c.hasCredential(s.Subsection), c.hasCredential(s.Name):
		return nil, false
	case kind == person && c.isPerson(s.Value):
		return nil, true
	case kind == person, c.mayHaveCredential(s.Value), kind == editor && opensWindow(s.Value):
		return &problem{}, true
	}
	if program := c.missingProgram(commandOf(kind, s.Value)); program != "" {
		return &problem{missing: program}, true
	}
	return nil, true
}

func (c *carrier) isPerson(text string) bool {
	return text != "" && len(text) <= 256 && !strings.Contains(text, "://") && !c.hasCredential(text) &&
		!strings.ContainsFunc(text, func(r rune) bool { return r < ' ' })
}
