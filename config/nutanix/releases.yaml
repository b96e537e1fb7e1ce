# What `kubernetesVersion: "1.33"` means. Changing `kubernetes` here upgrades every cluster that uses it.
apiVersion: plumbline.dev/v1alpha1
kind: Release
metadata:
  name: "1.33"
spec:
  kubernetes: v1.33.5 # the version in the machine image
  kubeVip: ghcr.io/kube-vip/kube-vip:v0.9.2
  cloudControllers:
    nutanix: ghcr.io/nutanix-cloud-native/cloud-provider-nutanix/controller:v0.5.2
