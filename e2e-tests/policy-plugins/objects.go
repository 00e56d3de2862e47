package main

import (
	"errors"
	"reflect"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes/scheme"
)

var (
	// Decoding is strict, so that a field that does not exist in v1 is an error.
	strictDecoder = serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()

	objectInterfaces = &admission.RuntimeObjectInterfaces{
		ObjectCreater:            scheme.Scheme,
		ObjectTyper:              scheme.Scheme,
		ObjectDefaulter:          scheme.Scheme,
		ObjectConvertor:          oneVersion{scheme.Scheme},
		EquivalentResourceMapper: runtime.NewEquivalentResourceRegistry(),
	}
)

// decode gives a built-in kind its Go type, as an API server does. The plugins treat such objects differently.
func decode(text []byte) (runtime.Object, error) {
	if len(text) == 0 {
		return nil, nil
	}
	object, _, err := strictDecoder.Decode(text, nil, nil)
	if runtime.IsNotRegisteredError(err) {
		return runtime.Decode(unstructured.UnstructuredJSONScheme, text)
	}
	return object, err
}

func attributesOf(request *admissionv1.AdmissionRequest) (admission.Attributes, error) {
	object, objectErr := decode(request.Object.Raw)
	old, oldErr := decode(request.OldObject.Raw)
	writer := &user.DefaultInfo{Name: request.UserInfo.Username, Groups: request.UserInfo.Groups}
	return admission.NewAttributesRecord(object, old, schema.GroupVersionKind(request.Kind), request.Namespace,
		request.Name, schema.GroupVersionResource(request.Resource), request.SubResource,
		admission.Operation(request.Operation), nil, false, writer), errors.Join(objectErr, oldErr)
}

// oneVersion converts by copying, because no library has the API server's internal types.
type oneVersion struct{ runtime.ObjectConvertor }

func (oneVersion) Convert(in, out, _ any) error {
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(in).Elem())
	return nil
}

func (oneVersion) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}
