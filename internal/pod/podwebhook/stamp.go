package podwebhook

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/review"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/pod/stampstore"
	"postlude.dev/postlude/internal/pod/tracker"
	"postlude.dev/postlude/internal/policy/binding"
	"postlude.dev/postlude/internal/policy/lookup"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/notice"
)

// Stamper decides why a pod is being deleted, while the request still shows who deletes it,
// and writes that down as a stamp. It admits every delete.
//
// A pod's first stamp is stored beside it, unless its agent acts on the notice. Any other is patched onto the pod. That
// makes the API server admit again every delete that is under way, so the one that ends the pod has seen its own stamp.
type Stamper struct {
	Writer   client.Writer
	Stamps   stampstore.Store
	Evidence evidence.Gatherer
	Pods     *tracker.Pods
	Records  *store.Store
	// Upgrading reports whether the leader may be of a release that looks for stamps only on pods.
	Upgrading func() bool
	Clock     clock.PassiveClock
}

// Handle implements [admission.Handler].
func (s Stamper) Handle(ctx context.Context, request admission.Request) admission.Response {
	if err := s.stamp(ctx, request); err != nil && !kube.IsStale(err) && client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).Error(err, "Could not stamp a pod")
	}
	return admission.Allowed("")
}

func (s Stamper) stamp(ctx context.Context, request admission.Request) error {
	// The name is taken from the object, because request.Name is empty under deletecollection.
	named, err := review.Decode[metav1.PartialObjectMetadata](request.OldObject)
	if err != nil || review.IsDryRun(request) {
		return err
	}
	options, err := review.DeleteOptions(request)
	if err != nil {
		return err
	}
	pod, err := s.stored(ctx, named)
	if err != nil || pod == nil || !wantsStamp(pod) {
		return err
	}
	decided := s.decide(ctx, pod, request.UserInfo.Username)
	decided.Grace = graceOf(pod, options)
	if reason.StampOn(pod) == nil && !podrecord.AgentActsOnNotice(pod) && !s.Upgrading() {
		if done, err := s.storeBeside(ctx, pod, decided); done {
			return nil
		} else if err != nil {
			log.FromContext(ctx).Error(err, "Could not store a stamp, so it is put on the pod")
		}
	}
	if !survivesPatch(options, request.UserInfo.Username) {
		return nil
	}
	return s.annotate(ctx, pod, decided)
}

// storeBeside stores the stamp beside the pod. It is not done if another delete has left a different one there.
func (s Stamper) storeBeside(ctx context.Context, pod *corev1.Pod, decided plan.Stamp) (done bool, err error) {
	if watched := s.Pods.Get(pod.UID).Pod; watched != nil && watched.DeletionTimestamp != nil {
		return true, nil // Something else has ended the pod while the evidence was read.
	}
	stored, err := s.Stamps.Put(ctx, decided)
	_, changed := reason.Restamp(stored, decided)
	return !changed, err
}

func (s Stamper) annotate(ctx context.Context, pod *corev1.Pod, decided plan.Stamp) error {
	stamp, changed := reason.Restamp(reason.StampOn(pod), decided)
	if !changed {
		return nil
	}
	encoded, err := stamp.Encode()
	if err != nil {
		return err
	}
	// The patch is conditional on the resource version, so it fails once the pod is terminating.
	target := kube.Metadata(corev1.SchemeGroupVersion.WithKind("Pod"))
	target.Namespace, target.Name, target.UID, target.ResourceVersion = pod.Namespace, pod.Name, pod.UID, pod.ResourceVersion
	return kubeclient.Annotate(ctx, s.Writer, target, v1alpha1.AnnotationStamp, &encoded)
}

// stored returns the pod that a request names, from the cache or else the API server, so that
// a stamp never rests on the request's body. It returns nil if the pod has changed since
// the API server read it, in which case the API server calls again.
func (s Stamper) stored(ctx context.Context, named *metav1.PartialObjectMetadata) (*corev1.Pod, error) {
	isSameVersion := func(pod *corev1.Pod) bool {
		return pod != nil && pod.UID == named.UID && pod.ResourceVersion == named.ResourceVersion
	}
	// A busy API server also asks about old copies of a pod that it has begun to delete.
	if watched := s.Pods.Get(named.UID).Pod; isSameVersion(watched) || (watched != nil && watched.DeletionTimestamp != nil) {
		return watched, nil
	}
	pod, err := kubeclient.Find[corev1.Pod](ctx, s.Evidence.Live, named.Namespace, named.Name)
	if err != nil || !isSameVersion(pod) {
		return nil, err
	}
	return pod, nil
}

func wantsStamp(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && !podrecord.WasRecorded(pod) && !kube.IsMirror(pod) && !kube.IsWindows(&pod.Spec)
}

// survivesPatch is false for a delete with a precondition on the resource version, unless its sender tries again.
func survivesPatch(options *metav1.DeleteOptions, user string) bool {
	conditional := options.Preconditions != nil && options.Preconditions.ResourceVersion != nil
	return !conditional || reason.RetriesOnConflict(user)
}

func (s Stamper) decide(ctx context.Context, pod *corev1.Pod, user string) plan.Stamp {
	ctx, cancel := context.WithTimeout(ctx, timing.GatherTimeout)
	defer cancel()
	e, err := s.Evidence.Gather(ctx, pod)
	e.Deleter = user
	verdict := reason.Verdict{Reason: notice.ReasonUnknown, Intention: notice.IntentionUnknown, Actor: user}
	if err != nil {
		verdict.Evidence = text.Head("The cluster did not answer: "+err.Error(), 512)
	} else {
		verdict = reason.Decide(e)
	}
	verdict = s.afterPreparation(ctx, pod, verdict)
	stamp := plan.Stamp{
		Version: plan.Version, UID: string(pod.UID), At: s.Clock.Now().UTC().Truncate(time.Microsecond),
		Reason: verdict.Reason, Intention: verdict.Intention, Message: verdict.Message,
		Actor: notice.CleanMessage(verdict.Actor), Evidence: verdict.Evidence, Runtime: kube.Runtime(e.Node),
	}
	if policy, err := lookup.Policy(ctx, binding.Of(pod), s.Evidence.Cached); err == nil && policy != nil {
		stamp.PolicyGeneration = policy.Generation
	}
	return stamp
}

// afterPreparation returns the verdict that the pod's preparation has fixed, if it has had one.
func (s Stamper) afterPreparation(ctx context.Context, pod *corev1.Pod, fresh reason.Verdict) reason.Verdict {
	draft, err := s.Records.Open(ctx, podrecord.Blank(podrecord.RefOf(pod), ""))
	if err == nil && draft.Record.Status.Preparing() && draft.Record.Status.Preparation.ReadyAt == nil {
		draft, err = s.Records.OpenLive(ctx, draft.Record) // The leader deletes the pod right after its last write.
	}
	if err != nil {
		return fresh
	}
	return podrecord.Prepared(draft.Record, fresh)
}

// graceOf repeats the API server's rule, since under deletecollection the options are not defaulted yet.
func graceOf(pod *corev1.Pod, options *metav1.DeleteOptions) time.Duration {
	switch asked := options.GracePeriodSeconds; {
	case pod.Spec.NodeName == "" || kube.Finished(pod):
		return 0
	case asked == nil:
		return kube.Grace(&pod.Spec)
	case *asked < 0:
		return time.Second
	default:
		return kube.Seconds(*asked)
	}
}
