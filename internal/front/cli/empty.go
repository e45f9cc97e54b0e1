package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// workloadAt marks a command that takes a workload's command line, whose
// arguments may be empty. That follows --. If the value is a number, -- may be
// left out, and the line then starts after so many arguments.
const workloadAt = "workload-at"

var errEmptyValue = errors.New("the value is empty")

// refuseEmpty makes an empty argument or flag value an error in every command
// below parent. One usually comes from an unset variable, and must not be taken
// for one that was left out.
func refuseEmpty(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		check := cmd.Args
		if check == nil {
			check = cobra.ArbitraryArgs
		}
		cmd.Args = cobra.MatchAll(noEmptyArgs, check)
		cmd.Flags().VisitAll(requireValue)
		refuseEmpty(cmd)
	}
}

func noEmptyArgs(cmd *cobra.Command, args []string) error {
	if at, ok := cmd.Annotations[workloadAt]; ok {
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			args = args[:dash]
		} else if own, err := strconv.Atoi(at); err == nil {
			// An empty first word is more likely a flag's value than a program.
			args = args[:min(len(args), own+1)]
		}
	}
	if i := slices.Index(args, ""); i >= 0 {
		return fmt.Errorf("argument %d of `%s` is empty; give it a value, or leave it out", i+1, cmd.CommandPath())
	}
	return nil
}

// requireValue checks each value as it is parsed, since a list forgets an empty one.
func requireValue(flag *pflag.Flag) {
	value := nonEmptyValue{flag.Value}
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		flag.Value = nonEmptyList{value, list}
		// The help leaves out an empty default only for the types that it knows.
		if flag.DefValue == "[]" {
			flag.DefValue = ""
		}
	} else if flag.Value.Type() != "bool" {
		flag.Value = value
	}
}

type nonEmptyValue struct{ pflag.Value }

func (v nonEmptyValue) Set(text string) error {
	if text == "" {
		return errEmptyValue
	}
	return v.Value.Set(text)
}

type nonEmptyList struct {
	nonEmptyValue
	pflag.SliceValue
}

// flagError words an error in a command's flags.
func flagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && invalid.GetValue() == "" {
		return fmt.Errorf("--%s is empty; give it a value, or leave it out", invalid.GetFlag().Name)
	}
	return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
}
