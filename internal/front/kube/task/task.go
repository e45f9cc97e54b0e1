// Package task runs one command in a sandbox on a cluster, as a Job. It runs on
// the caller's machine.
package task

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/output"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

const (
	startTimeout = 5 * time.Minute
	pullTimeout  = 2 * time.Minute
	// linger is how long the Job and its output outlast a caller that has died.
	linger = 10 * time.Minute
)

// Task is a command and its policy.
type Task struct {
	// Policy is the text of a policy file, and PolicyName its name in errors.
	Policy     []byte
	PolicyName string
	// Image may be empty, for that of the pod template.
	Image          string
	Command        []string
	Stdout, Stderr io.Writer
}

// Run returns the command's exit status. It deletes the Job, also if ctx ends.
func (t Task) Run(ctx context.Context, c *cluster.Client) (status int, err error) {
	plan, err := t.plan()
	if err != nil {
		return 0, err
	}
	template, err := c.PodTemplates.Get(ctx, cluster.TemplateName)
	if apierrors.IsNotFound(err) {
		return 0, fmt.Errorf("the namespace %s has no PodTemplate %s; apply deploy/, or pass --namespace",
			c.Namespace, cluster.TemplateName)
	} else if err != nil {
		return 0, err
	}
	if err := cluster.CheckTemplate(&template.Template); err != nil {
		return 0, err
	}
	job, err := c.Jobs.Create(context.WithoutCancel(ctx), plan.Job(&template.Template))
	if err != nil {
		return 0, err
	}
	if err := c.CreateSetup(ctx, job, map[string][]byte{wire.PolicyFile: t.Policy}); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, c.DeleteJob(context.WithoutCancel(ctx), job.Name, job.UID)) }()
	return t.wait(ctx, c, job)
}

func (t Task) plan() (cluster.Plan, error) {
	p, err := wire.ParsePolicy(t.Policy, t.PolicyName)
	if err != nil {
		return cluster.Plan{}, err
	}
	id := fleet.NewID()
	plan := cluster.Plan{
		Name: "task-" + id, Kind: cluster.TaskKind, PodID: id,
		Image: t.Image, Policy: p, Command: t.Command, Linger: linger,
	}
	if p.Limits.Time > 0 {
		plan.Deadline = startTimeout + p.Limits.Time.Std() + time.Minute // the pod ends the command itself, with 124
	}
	return plan, nil
}

func (t Task) wait(ctx context.Context, c *cluster.Client, job *batchv1.Job) (int, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	pods, err := c.WatchPod(ctx, cluster.Selector{Labels: cluster.PodIDLabel + "=" + job.Labels[cluster.PodIDLabel]})
	if err != nil {
		return 0, err
	}
	late, pulls := time.Now().Add(startTimeout), cluster.PullWaiter{Timeout: pullTimeout}
	pod, err := pods.Await(ctx, func(pod cluster.Pod, exists bool) (bool, error) {
		if !exists {
			pod.Problem = c.WhyNoPod(ctx, job.UID)
		}
		switch err := pulls.Check(pod.Problem); {
		case pod.Started:
			return true, nil
		case err != nil:
			return false, err
		case time.Now().After(late):
			return false, fmt.Errorf("the pod did not start within %s; see `kubectl get events`", startTimeout)
		}
		return false, nil
	})
	if err != nil {
		return 0, err
	}
	copied, name := make(chan error, 1), pod.Name
	go func() {
		err := t.stream(ctx, c, name)
		if errors.Is(err, syscall.EPIPE) {
			cancel(errors.New("nothing reads the command's output any more"))
		}
		copied <- err
	}()
	pod, err = pods.Await(ctx, func(pod cluster.Pod, exists bool) (bool, error) {
		if !pod.Ended && (!exists || !pod.Due.IsZero()) {
			return false, errors.New("the pod was deleted, or its node lost, before the command ended")
		}
		return pod.Ended, nil
	})
	if err != nil {
		return 0, err
	} else if err := <-copied; err != nil {
		return 0, fmt.Errorf("the command exited %d, but its output is not whole: %w", pod.Exit, err)
	}
	// Any other reason is the cluster's, and not in the output.
	if pod.Problem != nil && pod.Problem.Reason != "Error" && pod.Problem.Reason != "OOMKilled" {
		return 0, pod.Problem
	}
	return pod.Exit, nil
}

func (t Task) stream(ctx context.Context, c *cluster.Client, pod string) error {
	log, err := c.Follow(ctx, pod)
	if err != nil {
		return err
	}
	defer log.Close()
	return output.Unframe(log, t.Stdout, t.Stderr)
}
