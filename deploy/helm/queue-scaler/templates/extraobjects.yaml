{{- $apis := .Capabilities.APIVersions }}
{{- range $index, $entry := .Values.extraObjects }}
{{- $text := tpl (kindIs "string" $entry | ternary $entry (toYaml $entry)) $ }}
{{- range regexSplit "(?m)^---([ \t\r].*)?$" $text -1 }}
{{- with $object := fromYaml . }}
{{- if not (and .apiVersion .kind .metadata) }}
  {{- fail (printf "extraObjects[%d] is not a manifest: %s" $index (.Error | default "it needs apiVersion, kind and metadata")) }}
{{- end }}

{{- /* With no cluster to ask, as in `helm template`, Helm knows API versions but not their kinds. */}}
{{- $known := or ($apis.Has (printf "%s/%s" .apiVersion .kind)) (and ($apis.Has .apiVersion) (not ($apis.Has "v1/Pod"))) }}

{{- /*
Helm checks every kind before it creates anything, so an object whose CRD comes in this release must
wait in a hook. Helm's marks of ownership let the next upgrade adopt it as it stands. A rollback to
this revision deletes the adopted object, and the hook then makes it again.
*/}}
{{- if not (or $known (hasKey (.metadata.annotations | default dict) "helm.sh/hook")) }}
  {{- $_ := mergeOverwrite .metadata (dict
    "labels" (dict "app.kubernetes.io/managed-by" "Helm")
    "annotations" (dict
      "helm.sh/hook" "post-install,post-upgrade,post-rollback"
      "meta.helm.sh/release-name" $.Release.Name
      "meta.helm.sh/release-namespace" $.Release.Namespace))
  }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
