package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/review"
)

// choice is the part of a review that the user wants.
type choice struct {
	changes map[*workspace.Change]bool
	repos   map[*workspace.Repo]bool
	// all and none answer the remaining questions.
	all, none, risky bool

	answers *bufio.Scanner
	out     io.Writer
	printer *patch.Printer
}

func (c *choice) make(cmd *cobra.Command, r *workspace.Review, paths review.Paths) error {
	part, err := paths.Choose(r)
	if err != nil {
		return err
	}
	c.answers, c.out = bufio.NewScanner(cmd.InOrStdin()), cmd.OutOrStdout()
	style := screenStyle(c.out, "auto")
	style.Screen = true
	c.printer = patch.New(c.out, style)
	folds := map[string]bool{}
	for _, fold := range style.Folds(part.Changes) {
		if folds[fold.Path], err = c.ask(fold.Path+"/", func() { fmt.Fprintln(c.out, plain.Line(fold.String())) }); err != nil {
			return err
		}
	}
	for _, change := range part.Changes {
		switch {
		case change.Refused != "" || change.Held != "" && !c.risky:
		case !style.Shown(change) || change.Partner != nil && change.Deleted():
			c.changes[change] = folds[change.Folded]
		default:
			c.changes[change], err = c.ask(change.Name(), func() {
				if change.Partner != nil {
					c.printer.Warnings(change.Partner)
				}
				c.printer.Warnings(change)
				c.printer.File(change)
			})
		}
		if err != nil {
			return err
		}
	}
	for _, repo := range part.Repos {
		show := func() {
			c.printer.Repo(repo, false)
			c.printer.Commits(repo)
		}
		if repo.Refused == "" && (repo.Held == "" || c.risky) {
			if c.repos[repo], err = c.ask("the changes to "+repo.Name(), show); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *choice) ask(what string, show func()) (bool, error) {
	if c.all || c.none {
		return c.all, nil
	}
	show()
	if err := c.printer.Flush(); err != nil {
		return false, err
	}
	for {
		fmt.Fprintf(c.out, "Apply %s? [y]es, [n]o, [a]ll the rest, [q]uit asking: ", plain.Line(what))
		if !c.answers.Scan() {
			fmt.Fprintln(c.out)
			return false, errors.New("there was no answer, so nothing is applied")
		}
		switch strings.ToLower(strings.TrimSpace(c.answers.Text())) {
		case "y", "yes":
			return true, nil
		case "n", "no":
			return false, nil
		case "a", "all":
			c.all = true
			return true, nil
		case "q", "quit":
			c.none = true
			return false, nil
		}
	}
}
