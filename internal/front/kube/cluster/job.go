package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// What every object of ours carries: its kind, and the version of its labels and data.
const (
	KindLabel    = "glassroom/kind"
	VersionLabel = "glassroom/version"
	Version      = "1"
)

// TaskKind is the kind of a task's Job and pod.
const TaskKind = "task"

// Labels returns those of an object of a kind.
func Labels(kind string) map[string]string {
	return map[string]string{KindLabel: kind, VersionLabel: Version}
}

// PodIDLabel is on a Job and its pod. Its value is random and never used again,
// and also names the pod's Secret and its folder of the shared volume.
const PodIDLabel = "glassroom/berth"

// The names in deploy/sandbox.yaml, and the folders of the shared volume that pods get.
const (
	TemplateName  = "glassroom-sandbox"
	containerName = "glassroom"
	sharedVolume  = "shared"
	PodsFolder    = "berths"
	BudgetsFolder = "budgets"
)

// supervisorMemory is what a pod may use beyond its sandbox's limit.
const supervisorMemory = 256 << 20

// Plan is what sets one Job apart from the pod template.
type Plan struct {
	Name, Kind, PodID string
	// Labels are the Job's, and not its pod's.
	Labels map[string]string
	// Image may be empty, for the template's.
	Image  string
	Policy *policy.Policy
	// Command is that of a task. Without one, the pod serves the fronts.
	Command []string
	// Deadline may be zero, for none. Linger is how long the Job stays once it has ended.
	Deadline, Linger time.Duration
	AvoidNodes       []string
	// Mounts are more folders of the shared volume, by where the pod has them.
	Mounts map[string]string
}

// CheckTemplate says why Jobs cannot be made from a pod template.
func CheckTemplate(t *corev1.PodTemplateSpec) error {
	if len(t.Spec.Containers) != 1 || t.Spec.Containers[0].Name != containerName ||
		!slices.ContainsFunc(t.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == sharedVolume }) {
		return fmt.Errorf("the PodTemplate %s needs one container, called %s, and a volume called %s; start again from deploy/sandbox.yaml",
			TemplateName, containerName, sharedVolume)
	}
	return nil
}

// Seconds rounds up.
func Seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

// Job fills in a template that has passed CheckTemplate. Its pod runs once, and
// waits for the Secret that CreateSetup makes.
func (p Plan) Job(template *corev1.PodTemplateSpec) *batchv1.Job {
	t := template.DeepCopy()
	ours := Labels(p.Kind)
	ours[PodIDLabel] = p.PodID
	t.Labels = merged(t.Labels, ours)
	t.Spec.RestartPolicy = corev1.RestartPolicyNever
	p.fillContainer(&t.Spec.Containers[0])
	p.addVolumes(&t.Spec)
	p.avoidNodes(&t.Spec)
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: p.Name, Labels: merged(ours, p.Labels)},
		Spec:       batchv1.JobSpec{Template: *t, BackoffLimit: new(int32(0)), TTLSecondsAfterFinished: new(int32(Seconds(p.Linger)))},
	}
	if p.Deadline > 0 {
		job.Spec.ActiveDeadlineSeconds = new(Seconds(p.Deadline))
	}
	return job
}

func merged(a, b map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}

func (p Plan) fillContainer(c *corev1.Container) {
	c.Image = cmp.Or(p.Image, c.Image)
	c.Command, c.Args = []string{"/usr/local/bin/glassroom", "pod", "--"}, nil
	for _, word := range p.Command {
		c.Args = append(c.Args, escapeDollars.Replace(word))
	}
	c.Env = append(c.Env, corev1.EnvVar{Name: "GLASSROOM_HOME", Value: wire.StateDir + "/own"})
	if p.Command != nil {
		c.StartupProbe, c.ReadinessProbe, c.LivenessProbe, c.Ports = nil, nil, nil, nil
	}
	// A pod has no cgroup to give, so its own limits back up the watchdog's.
	limit := func(name corev1.ResourceName, amount *resource.Quantity) {
		if _, set := c.Resources.Limits[name]; set {
			return
		} else if request := c.Resources.Requests[name]; request.Cmp(*amount) > 0 {
			amount = &request
		}
		if c.Resources.Limits == nil {
			c.Resources.Limits = corev1.ResourceList{}
		}
		c.Resources.Limits[name] = *amount
	}
	if memory := int64(p.Policy.Limits.Memory); memory > 0 {
		limit(corev1.ResourceMemory, resource.NewQuantity(memory+supervisorMemory, resource.BinarySI))
	}
	if cpus := p.Policy.Limits.CPUs; cpus > 0 {
		limit(corev1.ResourceCPU, resource.NewMilliQuantity(int64(cpus*1000)+500, resource.DecimalSI))
	}
}

// addVolumes gives the pod no more of the shared volume than it needs.
func (p Plan) addVolumes(spec *corev1.PodSpec) {
	setup := corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secretName(p.PodID)}}
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: "setup", VolumeSource: setup})
	mounts := []corev1.VolumeMount{{Name: "setup", MountPath: wire.SetupDir, ReadOnly: true}}
	if p.Command == nil {
		mounts = append(mounts, corev1.VolumeMount{Name: sharedVolume, MountPath: wire.PodDir, SubPath: PodsFolder + "/" + p.PodID})
	}
	if p.Policy.Budget.Per != policy.PerRun {
		mounts = append(mounts, corev1.VolumeMount{Name: sharedVolume, MountPath: wire.BudgetsDir, SubPath: BudgetsFolder})
	}
	for _, at := range slices.Sorted(maps.Keys(p.Mounts)) {
		mounts = append(mounts, corev1.VolumeMount{Name: sharedVolume, MountPath: at, SubPath: p.Mounts[at]})
	}
	if len(mounts) == 1 {
		spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == sharedVolume })
	}
	spec.Containers[0].VolumeMounts = append(spec.Containers[0].VolumeMounts, mounts...)
}

// avoidNodes narrows each of the template's own choices of node.
func (p Plan) avoidNodes(spec *corev1.PodSpec) {
	if len(p.AvoidNodes) == 0 {
		return
	}
	nodes := orNew(&orNew(&orNew(&spec.Affinity).NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution)
	if len(nodes.NodeSelectorTerms) == 0 {
		nodes.NodeSelectorTerms = make([]corev1.NodeSelectorTerm, 1)
	}
	for i := range nodes.NodeSelectorTerms {
		for _, node := range p.AvoidNodes {
			nodes.NodeSelectorTerms[i].MatchFields = append(nodes.NodeSelectorTerms[i].MatchFields,
				corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpNotIn, Values: []string{node}})
		}
	}
}

func orNew[T any](field **T) *T {
	if *field == nil {
		*field = new(T)
	}
	return *field
}

func secretName(podID string) string { return "setup-" + podID }

// OwnedBy makes Kubernetes delete an object with a Job.
func OwnedBy(job string, uid types.UID) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job, UID: uid}}
}

// CreateSetup lets a Job's pod start, with these files in wire.SetupDir. If that fails, it deletes the Job.
func (c *Client) CreateSetup(ctx context.Context, job *batchv1.Job, files map[string][]byte) error {
	_, err := c.Secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: secretName(job.Labels[PodIDLabel]), Labels: Labels("setup"), OwnerReferences: OwnedBy(job.Name, job.UID),
		},
		Immutable: new(true), Data: files,
	})
	if err != nil {
		err = errors.Join(err, c.DeleteJob(context.WithoutCancel(ctx), job.Name, job.UID))
	}
	return err
}

// DeleteJob leaves alone a later Job of the same name.
func (c *Client) DeleteJob(ctx context.Context, name string, uid types.UID) error {
	err := c.Jobs.Delete(ctx, name, *metav1.NewPreconditionDeleteOptions(string(uid)))
	if apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// escapeDollars keeps Kubernetes from expanding $(NAME) in an argument.
var escapeDollars = strings.NewReplacer("$", "$$")
