# The same ten bags, with cross-domain correspondence.
extends: stylegan2/bags-finetune
adapt: {cdc_weight: 1000}
