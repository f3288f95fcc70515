package corpus

// What sets one workload apart from another, and one pod from its siblings.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const podsPerNode = 50

// shape is a captured pod, as JSON, and the name of the application in it.
type shape struct{ file, application, text string }

var captures = []shape{
	{file: "deployment", application: "checkout"},
	{file: "mesh", application: "payments"},
	{file: "statefulset", application: "orders-db"},
	{file: "daemonset", application: "node-agent"},
	{file: "deployment-small", application: "static-site"},
	{file: "job", application: "export"},
}

// shapeMix deals the captures to workloads in turn, for a mean pod of about 12 KB as JSON.
var shapeMix = []int{0, 1, 2, 0, 3, 0, 4, 1, 0, 5, 2, 1, 3, 0, 1, 4, 0, 2, 5, 0}

func readShapes(dir string) ([]shape, error) {
	var shapes []shape
	for _, capture := range captures {
		text, err := os.ReadFile(filepath.Join(dir, "pod-"+capture.file+".json"))
		if err != nil {
			return nil, err
		}
		capture.text = string(text)
		shapes = append(shapes, capture)
	}
	return shapes, nil
}

type workload struct {
	template corev1.Pod
	random   *rand.Rand
	nodes    int
	names    map[string]bool
}

var (
	// Digests, commits, uids and template hashes.
	hashes = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f-]{27}|[0-9a-f]+)`)
	// Image tags and version labels.
	releases = regexp.MustCompile(`[:"]\d+\.\d+\.\d+"`)
	words    = strings.Fields("billing cart catalog fraud ingest ledger mailer media pricing quota ranking search session tax")
)

func newWorkload(from shape, number, nodes int) (*workload, error) {
	w := &workload{random: rand.New(rand.NewPCG(1, uint64(number))), nodes: nodes, names: map[string]bool{}}
	word := func() string { return words[w.random.IntN(len(words))] }
	name := word() + strconv.Itoa(number)
	release := fmt.Sprintf(`%d.%d.%d"`, w.random.IntN(9), w.random.IntN(40), w.random.IntN(9))
	fresh := map[string]string{}
	text := hashes.ReplaceAllStringFunc(from.text, func(old string) string {
		if fresh[old] == "" {
			fresh[old] = scramble(old, hexDigits, w.random)
		}
		return fresh[old]
	})
	text = releases.ReplaceAllStringFunc(text, func(old string) string { return old[:1] + release })
	text = strings.NewReplacer("exporter", "exporter", from.application, name, "shop-prod", word()+"-"+word()).Replace(text)
	if err := json.Unmarshal([]byte(text), &w.template); err != nil {
		return nil, fmt.Errorf("pod-%s.json: %w", from.file, err)
	}
	w.template.TypeMeta = metav1.TypeMeta{}
	for _, container := range w.template.Spec.Containers {
		for i, variable := range container.Env {
			if variable.Value != "" {
				container.Env[i].Value += scramble("-xxx", nameLetters, w.random)
			}
		}
	}
	return w, nil
}

// newPod makes a running pod with a name, uid, node, addresses, container IDs and times of its own.
func (w *workload) newPod(ordinal int) *corev1.Pod {
	pod := w.template.DeepCopy()
	pod.UID = types.UID(scramble(string(pod.UID), hexDigits, w.random))
	w.name(pod, ordinal)
	w.place(pod)

	// Admission gives each pod's token volume a random name.
	token := "kube-api-access" + scramble("-xxxxx", nameLetters, w.random)
	rename := func(volume *string) {
		if strings.HasPrefix(*volume, "kube-api-access-") {
			*volume = token
		}
	}
	for i := range pod.Spec.Volumes {
		rename(&pod.Spec.Volumes[i].Name)
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for _, container := range containers {
			for i := range container.VolumeMounts {
				rename(&container.VolumeMounts[i].Name)
			}
		}
	}

	age := time.Duration(w.random.IntN(30*24*3600)) * time.Second
	backdate := func(moment *metav1.Time) { moment.Time = moment.Add(-age) }
	backdate(&pod.CreationTimestamp)
	backdate(pod.Status.StartTime)
	for _, entry := range pod.ManagedFields {
		backdate(entry.Time)
	}
	for i := range pod.Status.Conditions {
		backdate(&pod.Status.Conditions[i].LastTransitionTime)
	}
	for _, status := range containerStatuses(pod) {
		status.ContainerID = containerID(w.random)
		if running := status.State.Running; running != nil {
			backdate(&running.StartedAt)
		}
		if ended := status.State.Terminated; ended != nil {
			ended.ContainerID = status.ContainerID
			backdate(&ended.StartedAt)
			backdate(&ended.FinishedAt)
		}
		for i := range status.VolumeMounts {
			rename(&status.VolumeMounts[i].Name)
		}
	}
	return pod
}

func (w *workload) name(pod *corev1.Pod, ordinal int) {
	if pod.OwnerReferences[0].Kind != "StatefulSet" {
		for pod.Name = ""; pod.Name == "" || w.names[pod.Name]; {
			pod.Name = pod.GenerateName + scramble("xxxxx", nameLetters, w.random)
		}
		w.names[pod.Name] = true
		return
	}
	pod.Name = pod.GenerateName + strconv.Itoa(ordinal)
	pod.Labels["apps.kubernetes.io/pod-index"] = strconv.Itoa(ordinal)
	pod.Labels["statefulset.kubernetes.io/pod-name"] = pod.Name
	pod.Spec.Hostname = pod.Name
	pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = "data-" + pod.Name
}

func (w *workload) place(pod *corev1.Pod) {
	node := w.random.IntN(w.nodes)
	pod.Spec.NodeName = fmt.Sprintf("worker-%d.nodes.example.com", node)
	if pod.OwnerReferences[0].Kind == "DaemonSet" {
		terms := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		terms[0].MatchFields[0].Values[0] = pod.Spec.NodeName
	}
	hostIP := fmt.Sprintf("10.0.%d.%d", node/250, node%250+1)
	podIP := fmt.Sprintf("10.%d.%d.%d", 64+node/256, node%256, w.random.IntN(250)+2)
	if pod.Spec.HostNetwork {
		podIP = hostIP
	}
	for _, entry := range pod.ManagedFields {
		fields := bytes.ReplaceAll(entry.FieldsV1.GetRawBytes(), []byte(pod.Status.PodIP), []byte(podIP))
		entry.FieldsV1.SetRawBytes(fields)
	}
	pod.Status.HostIP, pod.Status.HostIPs[0].IP = hostIP, hostIP
	pod.Status.PodIP, pod.Status.PodIPs[0].IP = podIP, podIP
}

func containerStatuses(pod *corev1.Pod) []*corev1.ContainerStatus {
	var all []*corev1.ContainerStatus
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			all = append(all, &statuses[i])
		}
	}
	return all
}

const (
	hexDigits   = "0123456789abcdef"
	nameLetters = "bcdfghjklmnpqrstvwxz2456789"
)

func containerID(random *rand.Rand) string {
	return "containerd://" + scramble(strings.Repeat("x", 64), hexDigits, random)
}

// scramble replaces everything but dashes with random letters.
func scramble(pattern, letters string, random *rand.Rand) string {
	text := []byte(pattern)
	for i := range text {
		if text[i] != '-' {
			text[i] = letters[random.IntN(len(letters))]
		}
	}
	return string(text)
}
