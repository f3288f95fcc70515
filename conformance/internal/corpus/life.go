package corpus

// What the scheduler and the kubelet report about a pod over time.

import (
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type phase uint8

const (
	running phase = iota
	unready
	crashing
	unscheduled
	creating
	// From here on a pod is finished, and changes no more.
	succeeded
	failed
)

// mixedPhases is drawn from evenly: four pods in ten are healthy.
var mixedPhases = []phase{running, running, running, running, unready, crashing, unscheduled, creating, succeeded, failed}

type life struct {
	pod   *corev1.Pod
	phase phase
	// started is what a pending pod will become.
	started *corev1.Pod
	now     metav1.Time
	random  *rand.Rand
}

// begin takes a running pod to its first phase.
func begin(pod *corev1.Pod, first phase, random *rand.Rand) *life {
	l := &life{pod: pod, now: metav1.NewTime(pod.CreationTimestamp.Add(time.Minute)), random: random}
	if first != running {
		l.enter(first)
	}
	return l
}

// change makes the next update: a pod starts, recovers, fails a probe or, less often, crashes.
func (l *life) change() {
	switch {
	case l.phase != running:
		l.enter(running)
	case l.random.IntN(3) == 0:
		l.enter(crashing)
	default:
		l.enter(unready)
	}
}

func (l *life) enter(next phase) {
	previous := l.phase
	l.phase = next
	l.now = metav1.NewTime(l.now.Add(time.Duration(1+l.random.IntN(600)) * time.Second))
	if l.started != nil {
		l.pod, l.started = l.started, nil
	} else if next == unscheduled || next == creating {
		l.started = l.pod.DeepCopy()
	}
	pod := l.pod
	pod.ManagedFields[len(pod.ManagedFields)-1].Time = l.now.DeepCopy()
	l.setReady(next == running)

	main := &pod.Status.ContainerStatuses[0]
	switch next {
	case running:
		if previous == crashing {
			main.RestartCount++
			main.ContainerID, main.Started = containerID(l.random), new(true)
			main.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: l.now}}
		}
	case crashing:
		l.terminate(main, 1, "Error")
		message := fmt.Sprintf("back-off 10s restarting failed container=%s pod=%s_%s(%s)", main.Name, pod.Name, pod.Namespace, pod.UID)
		main.LastTerminationState, main.State = main.State, waiting("CrashLoopBackOff", message)
	case unscheduled:
		pod.Spec.NodeName = ""
		pod.ManagedFields = pod.ManagedFields[:1]
		pod.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: pod.Status.QOSClass, Conditions: []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, LastTransitionTime: l.now,
			Reason: "Unschedulable", Message: fmt.Sprintf("no node is available: %d Insufficient cpu.", 1+l.random.IntN(999)),
		}}}
	case creating:
		pod.Status.Phase, pod.Status.PodIP, pod.Status.PodIPs = corev1.PodPending, "", nil
		for _, status := range containerStatuses(pod) {
			*status = corev1.ContainerStatus{
				Name: status.Name, Image: status.Image, VolumeMounts: status.VolumeMounts,
				State: waiting("ContainerCreating", ""), Started: new(false),
			}
		}
	case succeeded:
		l.finish(corev1.PodSucceeded, 0, "Completed")
	case failed:
		l.finish(corev1.PodFailed, 137, "OOMKilled")
	}
}

func (l *life) setReady(ready bool) {
	main := &l.pod.Status.ContainerStatuses[0]
	main.Ready = ready
	for i := range l.pod.Status.Conditions {
		c := &l.pod.Status.Conditions[i]
		if c.Type != corev1.PodReady && c.Type != corev1.ContainersReady {
			continue
		}
		c.LastTransitionTime, c.Status, c.Reason, c.Message = l.now, corev1.ConditionTrue, "", ""
		if !ready {
			c.Status, c.Reason = corev1.ConditionFalse, "ContainersNotReady"
			c.Message = "containers with unready status: [" + main.Name + "]"
		}
	}
}

func (l *life) finish(as corev1.PodPhase, exitCode int32, reason string) {
	l.pod.Status.Phase = as
	for _, status := range containerStatuses(l.pod) {
		if status.State.Running != nil {
			l.terminate(status, exitCode, reason)
		}
	}
}

func (l *life) terminate(status *corev1.ContainerStatus, exitCode int32, reason string) {
	status.Ready, status.Started = false, new(false)
	status.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: exitCode, Reason: reason, ContainerID: status.ContainerID,
		StartedAt: status.State.Running.StartedAt, FinishedAt: l.now,
	}}
}

func waiting(reason, message string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}
