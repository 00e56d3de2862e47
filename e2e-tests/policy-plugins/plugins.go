package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/retry"
)

type plugins struct {
	mutating   *mutating.Plugin
	validating *validating.Plugin
}

// answer has the object as the mutations left it, or no object if one of them failed.
type answer struct {
	Object  runtime.Object `json:"object,omitempty"`
	Code    int32          `json:"code,omitempty"`
	Refusal string         `json:"refusal,omitempty"`
}

func startPlugins(kubeconfig string, policies []json.RawMessage) (*plugins, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	// The cluster does not serve the v1 policies, so the plugins watch a fake client that has only the policies.
	store := fake.NewSimpleClientset()
	for _, text := range policies {
		policy, err := decode(text)
		if err != nil {
			return nil, err
		}
		if err := store.Tracker().Add(policy); err != nil {
			return nil, err
		}
	}
	factory, never := informers.NewSharedInformerFactory(store, 0), make(chan struct{})
	setup := initializer.New(kubernetes.NewForConfigOrDie(config), dynamic.NewForConfigOrDie(config), factory,
		authorizerfactory.NewAlwaysDenyAuthorizer(), feature.DefaultFeatureGate,
		compatibility.DefaultBuildEffectiveVersion(), never, meta.NewDefaultRESTMapper(nil))

	mutator, mutatorErr := mutating.NewPlugin(nil)
	validator, validatorErr := validating.NewPlugin(nil)
	if err := errors.Join(mutatorErr, validatorErr); err != nil {
		return nil, err
	}
	for _, plugin := range []admission.Interface{mutator, validator} {
		setup.Initialize(plugin)
		if err := admission.ValidateInitialization(plugin); err != nil {
			return nil, err
		}
	}
	factory.Start(never)
	// Compiling the policies can take longer than the timeout of one WaitForReady.
	for !mutator.WaitForReady() || !validator.WaitForReady() {
	}
	return &plugins{mutator, validator}, nil
}

func (p *plugins) admit(request *admissionv1.AdmissionRequest) (answer, error) {
	write, err := attributesOf(request)
	if err != nil {
		return answer{}, err
	}
	// The plugin fetches a kind's schema some time after it has started.
	patience := retry.DefaultRetry
	patience.Steps, patience.Duration = 300, 100*time.Millisecond
	mutate := func() error { return p.mutating.Admit(context.Background(), write, objectInterfaces) }
	if err := retry.OnError(patience, apierrors.IsServiceUnavailable, mutate); err != nil {
		return answerWith(nil, err), nil
	}
	return answerWith(write.GetObject(), p.validating.Validate(context.Background(), write, objectInterfaces)), nil
}

func answerWith(object runtime.Object, refusal error) answer {
	result := answer{Object: object}
	if refusal != nil {
		result.Refusal = refusal.Error()
	}
	if status := apierrors.APIStatus(nil); errors.As(refusal, &status) {
		result.Code = status.Status().Code
	}
	return result
}
